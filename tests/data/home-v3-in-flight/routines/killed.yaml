kind: heartbeat
schedule: manual
post_commands:
- { run: 'echo first >> killed.log; kill -9 $PPID', confirm: 'true' }
- echo second >> killed.log
