kind: heartbeat
schedule: manual
post_commands:
- echo first >> delayed.log
- { run: echo second >> delayed.log, delay: 5s }
