- name: the first visit sends all of the part
  pre_output: "Rye\n3.10"
  expect: { output_has: ["+Rye\n+3.10"] }
- name: the same page sends nothing
  continues: true
  pre_output: "Rye\n3.10"
  expect: { status: skipped, sends: [] }
- name: a new price sends the change
  continues: true
  pre_output: "Rye\n3.40"
  expect:
    sends:
      - |
        https://example.org/pricing has changed:

         Rye
        -3.10
        +3.40
