- name: a choice that fills no gap goes back to the agent
  pre_output: Salt Roads
  replies: [{ anthologies: [seasons.txt] }, { anthologies: [sea-stories.txt] }]
  expect:
    prompt_has: [Salt Roads, none of these anthologies holds a missing story]
    output: { anthologies: [sea-stories.txt] }
- name: a whole library asks no model
  pre_output: APX_SKIP
  expect: { status: skipped }
