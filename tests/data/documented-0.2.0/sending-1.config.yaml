# config.yaml
channels:
  team:  { type: slack, url_env: SLACK_WEBHOOK_URL }
  ops:   { type: discord, url_env: DISCORD_WEBHOOK_URL }
  phone: { type: ntfy, url: "https://ntfy.example.org/apx", token_env: NTFY_TOKEN }
  room:  { type: matrix, url: "https://matrix.example.org", room: "!abc:example.org", token_env: MATRIX_TOKEN }
  mail:  { type: email, url: "smtps://me@mail.example.org", password_env: SMTP_PASSWORD, from: me@example.org, to: [me@example.org] }
  hook:  { type: http, url: "https://example.org/in", headers: { Authorization: "Bearer ${env:HOOK}" }, idempotent: true }
  alt:   { type: telegram, chat_id: "123", token_env: OTHER_BOT }
