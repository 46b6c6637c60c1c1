kind: heartbeat
schedule: manual
spec: { message: first draft }
verify: grep draft
approval: { expires: 30000d }
post_commands: [test -e mended, cat >> edited.log]
