# config.yaml
channels:
  team: { type: slack, url_env: SLACK_WEBHOOK_URL }
