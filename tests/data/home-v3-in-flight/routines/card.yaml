kind: heartbeat
schedule: manual
spec: { message: on a card }
approval: { expires: 30000d, via: telegram }
post_commands: cat >> card.log
