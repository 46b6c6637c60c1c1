description: An evening summary of what the coding agents on this machine did, and what it cost
kind: exec_agent
schedule: "0 19 * * *"
catch_up: 4h
pre_commands:
  - apx sessions --since 24h --json
spec:
  prompt: |
    These are today's coding agent sessions. They hold only times, tool names and counts.
    In five lines at most, say who waits for an answer, which folders saw work, and what it cost.
    A null is not known, and "finished" does not mean that the work succeeded.
    If there are none, reply only APX_SKIP.

    {{pre_output}}
post_commands:
  - apx send
