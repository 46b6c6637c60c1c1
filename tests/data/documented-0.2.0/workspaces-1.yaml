kind: super_agent
schedule: "0 3 * * *"
spec:
  runtime: claude-code
  workspace: { setup: cargo fetch }
  protect: [tests]
  stages:
    - { id: plan, prompt: Plan the fix in PLAN.md., write_paths: [PLAN.md], verify: test -s PLAN.md }
    - id: implement
      prompt: "Carry out PLAN.md. The planner said: {{steps.plan}}"
      write_paths: [src]
      attempts: 3
      verify: cargo test
approval: true
post_commands:
  - git switch -c "apx/$APX_RUN_ID" && git add -A && git commit -qm "Nightly fix" && git push -q origin HEAD
