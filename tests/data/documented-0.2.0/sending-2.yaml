kind: shell
schedule: "@daily"
spec: { command: df -h }
post_commands:
  - run: apx send --to team,mail --title Disks
    between: "08:00-22:00"
