description: Have a coding agent mend failing tests in a checkout of its own, and push a branch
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
  workspace: true
  protect: [tests/test_prices.py, tests/__init__.py]
  stages:
    - id: plan
      prompt: |
        Plan the smallest fix for these failing tests. Change no file.

        {{pre_output}}
      write_paths: []
    - id: implement
      prompt: "Carry out this plan: {{steps.plan}}"
      write_paths: [src]
      attempts: 2
      verify: python3 -m unittest discover -s tests -t .
    - id: test
      prompt: "Write tests/test_regressions.py, with a test that fails without this fix: {{diff}}"
      write_paths: [tests/test_regressions.py]
      verify:
        - test -s tests/test_regressions.py
        - python3 -m unittest discover -s tests -t .
    - id: review
      prompt: |
        Review this change. Reply SOUND: and a commit subject, or else what is wrong with it.

        {{diff}}
      write_paths: []
      verify: grep -q '^SOUND:'
post_commands:
  - |
    test -n "$APX_CHANGED_FILES" || exit 0
    git switch -qc "apx/$APX_RUN_ID" && git add -A &&
      git commit -qm "${APX_STEP_REVIEW#SOUND: }" && git push -q origin HEAD
