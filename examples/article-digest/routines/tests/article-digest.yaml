- name: an invented link goes back to the model
  items: [{ id: a, link: "https://example.org/rye" }]
  pre_output: |
    https://example.org/rye
    Rye keeps longer.
  replies: ["See https://invented.example/rye", "Rye keeps: https://example.org/rye"]
  expect:
    prompt_has: [Rye keeps longer., That failed a check]
    sends: ["Rye keeps: https://example.org/rye"]
- name: an article is summed up once
  continues: true
  items: [{ id: a, link: "https://example.org/rye" }]
  expect: { status: skipped, sends: [] }
