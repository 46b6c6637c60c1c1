- name: a total that is no number goes back to the model
  payload: routines/tests/receipt.pdf
  replies:
    - { shop: Mill, date: "2027-01-31", total: "3,10", currency: EUR }
    - { shop: Mill, date: "2027-01-31", total: 3.1, currency: EUR }
  expect:
    output: { shop: Mill, date: "2027-01-31", total: 3.1, currency: EUR }
- name: a file that is gone fails the run
  payload: receipts/gone.pdf
  expect: { status: error, error_has: [gone.pdf] }
