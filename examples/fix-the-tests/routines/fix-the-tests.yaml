description: Have a coding agent mend failing tests, and believe only the tests
kind: super_agent
schedule: manual
timeout: 20m
env:
  PYTHONDONTWRITEBYTECODE: "1"
pre_commands:
  - python3 -m unittest discover -s tests -t . 2>&1
skip_prompt_on: pre_success
spec:
  runtime: claude-code
  prompt: |
    These tests fail. Mend the code in src/, and say in one line what was wrong.

    {{pre_output}}
  write_paths: [src]
  protect: [tests]
  attempts: 2
verify:
  - python3 -m unittest discover -s tests -t .
post_commands:
  - cat >> FIXED.txt
