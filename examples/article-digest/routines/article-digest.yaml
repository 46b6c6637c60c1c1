description: Read the articles that a feed links to, and sum them up
kind: exec_agent
schedule: "0 18 * * *"
items:
  from: apx feed https://blog.rust-lang.org/feed.xml
  key: id
  limit: 10
pre_commands:
  - apx page -- $(grep -o '"link":"[^"]*' "$APX_ITEMS_FILE" | cut -d '"' -f 4)
spec:
  prompt: "Sum up each article in two sentences, with its link. Name any that was not read. {{pre_output}}"
  check_links: true
  attempts: 2
post_commands: [apx send]
