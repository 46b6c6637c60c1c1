kind: super_agent
schedule: manual
spec: { prompt: Say something }
post_commands: apx telegram send -
