# routines/weather.yaml
kind: exec_agent
schedule: "30 7 * * *"
pre_commands:
  - curl -fsS 'https://wttr.in/Madrid?format=3'
spec:
  prompt: "The weather is {{pre_output}}. One friendly line."
post_commands:
  - apx send
