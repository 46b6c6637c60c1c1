- name: a backup that works
  output: packed 12 files
  expect: { status: ok, output: packed 12 files }
