kind: heartbeat
schedule: manual
spec: { message: the draft }
approval: { expires: 30000d }
post_commands: cat >> waiting.log
