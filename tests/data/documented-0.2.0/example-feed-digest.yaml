kind: exec_agent
schedule: "0 8 * * *"
items:
  from: apx feed https://blog.rust-lang.org/feed.xml https://lwn.net/headlines/rss https://www.jsonfeed.org/feed.json
  key: id
  limit: 50
spec:
  prompt: "Write a short digest of these stories in Markdown, each with its link: {{items}}"
post_commands:
  - apx send --to team,mail --title "Today's digest" --format markdown
