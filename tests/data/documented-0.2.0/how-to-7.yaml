kind: shell
schedule: manual
triggers:
  - file: { glob: "inbox/*.csv", each: true }
spec:
  command: ./load.sh "$APX_TRIGGER_PAYLOAD"
