kind: shell
schedule: manual
pre_commands: seq 4000
spec: { command: "echo $APX_TRIGGER_PAYLOAD; exit 3" }
