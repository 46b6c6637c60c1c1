- name: an article that the notes support
  pre_output: I read https://sqlite.org/wal.html twice.
  replies:
    - { title: A faster restore, body_markdown: "This week I read https://sqlite.org/wal.html twice." }
    - { pass: true, reason: It is in the notes. }
  expect: { status: ok, prompt_has: [Pass this article only if], output_has: [A faster restore] }
- name: a missing body, and then an invented link
  pre_output: I read https://sqlite.org/wal.html twice.
  replies:
    - { title: No body }
    - { title: A faster restore, body_markdown: "This week I read https://invented.example twice." }
  expect: { status: error, error_has: [not in the notes] }
