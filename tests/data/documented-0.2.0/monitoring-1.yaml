kind: shell
schedule: "30 2 * * *"
spec:
  command: ./backup.sh
expect_ok_within: 26h
ping: BACKUP_PING_URL
on_failure:
  - apx telegram send "$APX_ROUTINE - $APX_ERROR"
on_recovery:
  - apx telegram send "$APX_ROUTINE works again"
