kind: exec_agent
schedule: "0 9 * * mon"
pre_commands: [git log --since=1.week --oneline]
spec: { prompt: "Sum up this week: {{pre_output}}" }
budget: { daily_tokens: 50000 }
post_commands: [apx send]
