description: Announce a GitHub release, once a person has read the text
kind: exec_agent
schedule: manual
triggers:
  - webhook: { secret: RELEASE_HOOK_SECRET }
pre_commands:
  - ./scripts/release.py
spec:
  prompt: |
    Announce this release in three sentences. Say only what its notes say.

    {{pre_output}}
approval:
  via: telegram
post_commands:
  - apx send --format markdown
