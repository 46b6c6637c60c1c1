- name: tests that pass start no agent
  pre_output: OK
  expect: { status: skipped }
