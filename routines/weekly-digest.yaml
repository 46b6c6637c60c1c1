description: A model's digest of the week's commits in this repository
kind: exec_agent
schedule: "0 9 * * mon"
pre_commands:
  # With no commits this week, or no repository, the model is not called.
  - |
    git rev-parse --verify -q HEAD > /dev/null || { echo APX_SKIP; exit; }
    git log --since='7 days ago' --no-merges --format='%h %s' -n 200 | grep . || echo APX_SKIP
spec:
  max_tokens: 2000
  prompt: |
    Summarise this week's commits in at most five short bullet points. Say only what they show.

    {{pre_output}}
budget:
  daily_tokens: 50000
