description: One message whenever a part of a page changes. The first has all of that part
kind: heartbeat
schedule: every:1h
pre_commands:
  - apx page https://example.org/pricing --select main
skip_prompt_on: unchanged
spec:
  message: |
    https://example.org/pricing has changed:

    {{changes}}
post_commands: [apx send]
