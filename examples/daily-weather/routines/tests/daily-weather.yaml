- name: a sunny day
  pre_output: sunny, 21°C
  replies: [Enjoy the sun!]
  expect: { status: ok, prompt_has: ["The weather is sunny, 21°C."], sends: [Enjoy the sun!] }
- name: a model that cannot answer sends nothing
  pre_output: Unknown location
  replies: [APX_FAIL there is no weather in that]
  expect: { status: error, error_has: [no weather], sends: [] }
