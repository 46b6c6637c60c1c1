- name: an event and a mail
  at: 2027-03-01T07:00
  items: [{ id: a, subject: About rye }]
  pre_output: '{"title": "Milling", "start": "2027-03-01T09:00:00Z"}'
  replies: [Milling at nine.]
  expect: { prompt_has: [briefing for 2027-03-01, Milling, About rye], sends: [Milling at nine.] }
- name: a day with no new mail has a briefing too
  continues: true
  items: [{ id: a, subject: About rye }]
  pre_output: ""
  replies: [A free day.]
  expect: { status: ok, sends: [A free day.] }
