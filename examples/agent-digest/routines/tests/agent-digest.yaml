- name: a day with a session
  pre_output: '[{"client": "codex", "cwd": "/srv/shop", "state": "waiting"}]'
  replies: [Codex waits for you in /srv/shop.]
  expect: { prompt_has: [/srv/shop], sends: [Codex waits for you in /srv/shop.] }
- name: a day with none sends nothing
  pre_output: "[]"
  replies: [APX_SKIP]
  expect: { status: skipped, sends: [] }
