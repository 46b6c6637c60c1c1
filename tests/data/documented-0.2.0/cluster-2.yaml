kind: exec_agent
schedule: "0 8 * * *"
timezone: Europe/Madrid
runs_on: any          # or a label, such as gpu
spec: { prompt: "Write today's digest." }
post_commands:
  - apx send
