description: Draft a reply to each file in the inbox, and keep those that you approve
kind: exec_agent
schedule: manual
triggers:
  - file: { glob: "inbox/*.md", ignore: ["*.reply.md"], each: true, settle: 1s }
pre_commands:
  - cat "$APX_TRIGGER_PAYLOAD"
spec:
  prompt: "Draft a short reply to this message: {{pre_output}}"
approval: true
post_commands:
  - cat > "${APX_TRIGGER_PAYLOAD%.md}.reply.md"
