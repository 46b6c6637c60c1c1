description: One friendly line about the weather, each morning
kind: exec_agent
schedule: "30 7 * * *"
catch_up: 3h
pre_commands:
  - run: ./weather.sh
    retries: 3
spec:
  prompt: "The weather is {{pre_output}}. Write one friendly line about it."
post_commands:
  - apx send
