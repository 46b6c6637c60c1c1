kind: heartbeat
schedule: manual
verify: 'true'
post_commands: [test -e mended, echo once >> rechecked.log]
