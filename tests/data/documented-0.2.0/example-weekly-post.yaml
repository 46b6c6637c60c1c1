description: Turn the week's notes into an article, publish it, and post its link
kind: exec_agent
schedule: "0 9 * * mon"
pre_commands:
  - cat notes/*.md
skip_prompt_on: unchanged
spec:
  prompt: |
    Write a short article from these notes. Use only what they say, and only their links.

    {{pre_output}}
  output_schema: post.schema.json
  attempts: 2
budget:
  run_tokens: 40000
verify:
  - ./scripts/check_links.py
  - id: review
    prompt: |
      Pass this article only if the notes support all that it says.

      Notes: {{pre_output}}

      Article: {{output}}
approval:
  expires: 48h
  show: |
    python3 -c 'import json, sys; print("{title}\n\n{body_markdown}".format(**json.load(sys.stdin)))'
post_commands:
  - id: publish
    run: ./scripts/blog.py publish
    confirm: ./scripts/blog.py find
    secrets: [DEVTO_API_KEY]
  - id: announce
    run: ./scripts/announce.py "$APX_STEP_PUBLISH"
    secrets: [BLUESKY_HANDLE, BLUESKY_APP_PASSWORD]
