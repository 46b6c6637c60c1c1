kind: heartbeat
schedule: manual
post_commands: [kill -9 $$, echo after the doubt >> delivered]
