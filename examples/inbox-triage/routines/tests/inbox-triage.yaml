- name: a message gets a draft
  payload: inbox/order.md
  pre_output: Is my order on its way?
  replies: [It left today.]
  expect: { status: ok, prompt_has: ["Is my order on its way?"], output: It left today. }
