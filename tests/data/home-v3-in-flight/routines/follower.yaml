kind: heartbeat
schedule: manual
triggers: { after: leader }
post_commands: echo $APX_TRIGGER_PAYLOAD >> follower.log
