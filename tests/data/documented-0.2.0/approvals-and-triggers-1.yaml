kind: exec_agent
schedule: manual
triggers:
  - webhook: { secret: HOOK_SECRET }
  - file: { glob: "inbox/*.md", ignore: ["*.out.md"] }
  - after: nightly-build
  - telegram: /digest
spec:
  prompt: "Write an announcement of this: {{trigger.payload}}"
approval:
  expires: 12h
  via: telegram
  notify:
    - mail -s "Run $APX_RUN_ID waits for you" me@example.org
post_commands:
  - ./publish.sh
