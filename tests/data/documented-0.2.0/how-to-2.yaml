kind: shell
schedule: "@daily"
spec: { command: df -h }
post_commands:
  - apx send --to team
