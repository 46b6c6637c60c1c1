timezone: Europe/Madrid
model: local:mock
providers:
  local: { api: openai, base_url: "http://127.0.0.1:18099/v1" }
prices: { "local:mock": { input: 0.4, output: 1.6 } }
budget: { daily_tokens: 2000000 }
telegram: { chat_id: "42" }
retention: { runs: 2, days: 36500 }
