description: Turn the week's notes into a post
kind: exec_agent
schedule: "0 9 * * mon"
timezone: Europe/Madrid
pre_commands:
  - cat notes/*.md
spec:
  prompt: "Draft a post from these notes: {{pre_output}}"
  attempts: 2
verify:
  - ./scripts/check-links.sh
post_commands:
  - id: publish
    run: ./scripts/publish.sh
    confirm: ./scripts/is-published.sh
    secrets: [BLOG_TOKEN]
  - apx telegram send "New post at $APX_STEP_PUBLISH"
on_failure:
  - apx telegram send "$APX_ROUTINE failed - $APX_ERROR"
