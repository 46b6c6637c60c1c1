- name: a release is announced
  payload: { action: published, release: { tag_name: v2, html_url: "https://example.org/v2", body: Faster. } }
  replies: ["**v2** is out"]
  expect: { prompt_has: [Faster.], sends: ["**v2** is out"] }
- name: GitHub's form is read too
  payload: payload=%7B%22action%22%3A%22published%22%2C%22release%22%3A%7B%22tag_name%22%3A%22v2%22%2C%22html_url%22%3A%22u%22%2C%22body%22%3A%22A+%26+B%22%7D%7D
  replies: [v2 is out]
  expect: { prompt_has: ["v2\nu\n\nA & B"] }
- name: any other event is passed over
  payload: { action: created }
  expect: { status: skipped, sends: [] }
