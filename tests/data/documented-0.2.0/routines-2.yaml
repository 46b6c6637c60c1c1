kind: exec_agent
schedule: manual
pre_commands:
  - cat notes.md
  - { id: outline, prompt: "Outline an article on {{pre_output}}" }
spec: { prompt: "Write it out: {{steps.outline}}", attempts: 2 }
verify:
  - prompt: "Do these notes support the article? {{pre_output}} The article: {{output}}"
