kind: heartbeat
schedule: manual
spec: { message: news }
