kind: heartbeat
schedule: manual
post_commands: ['echo first >> unknown.log; kill -9 $$', echo second >> unknown.log]
