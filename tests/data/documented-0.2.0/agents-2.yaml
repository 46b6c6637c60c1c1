kind: super_agent
schedule: manual
spec:
  runtime: claude-code
  prompt: Make the tests pass.
  protect: [tests]
  attempts: 3
verify:
  - cargo test
