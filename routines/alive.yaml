description: A marker in the history that shows the daemon is running
kind: heartbeat
schedule: every:5s  # Short, so that you see it at once. `apx init` writes every:1h.
spec:
  message: "still here at {{now}}"
