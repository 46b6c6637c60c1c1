kind: heartbeat
schedule: manual
spec: { message: the draft }
verify: grep draft
approval: { expires: 36000d }
post_commands: cat >> delivered
