description: Packs data/ into backups/ every night, and says when that stops working
kind: shell
schedule: "30 2 * * *"
spec:
  command: |
    mkdir -p backups
    tar -czf backups/new.tar.gz data
    gzip -t backups/new.tar.gz
    mv backups/new.tar.gz "backups/$(date +%F).tar.gz"
    echo "packed $(find data -type f | wc -l) files"
# A day, and two hours for a night on which it takes longer.
expect_ok_within: 26h
# The name of a secret, since whoever has the address can report success.
ping: BACKUP_PING_URL
on_failure:
  - apx send "The nightly backup needs you - $APX_ERROR"
on_recovery:
  - apx send "The nightly backup works again."
