kind: heartbeat
schedule: every:1s
