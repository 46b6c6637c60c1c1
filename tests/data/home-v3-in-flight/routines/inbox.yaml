kind: heartbeat
schedule: manual
triggers: { file: 'inbox/*.md' }
post_commands: echo $APX_TRIGGER_PAYLOAD >> inbox.log
