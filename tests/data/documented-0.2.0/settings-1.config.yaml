# config.yaml
timezone: Europe/Madrid
model: ollama:llama3.2
providers:
  local: { api: openai, base_url: "http://127.0.0.1:8080/v1" }
  cli: { command: llm }
prices:
  "ollama:llama3.2": { input: 0, output: 0 }
  "local:large": { input: 0.4, output: 1.6, cached_input: 0.1 }
budget: { daily_tokens: 2000000, daily_usd: 5 }
telegram:
  chat_id: "123"
  channels:
    ops: { chat_id: "-100123", thread_id: 7 }
on_failure:
  - apx telegram send "$APX_ROUTINE failed - $APX_ERROR"
retention: { runs: 1000, days: 90 }
listen: 127.0.0.1:7431
