description: Today's events and the mail that is new, each morning
kind: exec_agent
schedule: "0 7 * * *"
secrets: [CALENDAR_URL, MAIL_PASSWORD]
items:
  from: apx mail imaps://you@example.org@imap.example.org/INBOX --password-env MAIL_PASSWORD --since 3d
  key: id
  when_empty: run
pre_commands:
  - apx calendar "$CALENDAR_URL"
spec:
  prompt: |
    Write my briefing for {{date}} in a few lines. Either list may be empty: say so, and go on.
    Events: {{pre_output}}
    New mail: {{items}}
post_commands: [apx send]
