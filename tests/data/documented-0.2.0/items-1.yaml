kind: exec_agent
schedule: every:1h
items:
  from: apx feed https://example.org/a.xml https://example.org/b.xml
  key: id
  limit: 50
spec: { prompt: "Write a digest of these: {{items}}" }
post_commands: [apx send --to team]
