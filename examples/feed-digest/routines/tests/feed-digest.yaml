- name: two stories make one digest
  items: [{ id: a, title: Rye is up }, { id: b, title: Oats are down }]
  replies: [Rye rose and oats fell.]
  expect: { prompt_has: [Rye is up, Oats are down], sends: [Rye rose and oats fell.] }
- name: nothing is new
  continues: true
  items: [{ id: a, title: Rye is up }, { id: b, title: Oats are down }]
  expect: { status: skipped, sends: [] }
- name: one story is new
  continues: true
  items: [{ id: b, title: Oats are down }, { id: c, title: Barley is flat }]
  replies: [Barley did not move.]
  expect: { prompt_has: [Barley is flat], sends: [Barley did not move.] }
