schedule: manual
kind: shell
spec: { command: 'printf %4096s | tr " " a; printf b' }
post_commands: apx telegram send -
