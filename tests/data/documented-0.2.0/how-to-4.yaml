kind: exec_agent
schedule: every:1h
items: { from: "apx feed https://example.org/news.xml", key: id }
spec: { prompt: "Write a digest of these: {{items}}" }
post_commands: [apx send]
