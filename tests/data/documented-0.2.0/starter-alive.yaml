description: A marker in the history that shows the daemon is running
kind: heartbeat
schedule: every:5s  # Short, so that you see it at once. Make it every:1h when you have.
spec:
  message: "still here at {{now}}"
