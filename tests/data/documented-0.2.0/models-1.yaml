kind: exec_agent
schedule: every:1h
spec: { prompt: Say something kind }
budget: { run_tokens: 20000, run_usd: 0.05, daily_tokens: 200000, daily_usd: 0.5 }
