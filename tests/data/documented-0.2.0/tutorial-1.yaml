# routines/report.yaml
kind: shell
schedule: "0 8 * * *"
pre_commands:
  - cat todo.txt
spec:
  command: echo "To do - $APX_PRE_OUTPUT"
post_commands:
  - run: sh deliver.sh
    when: ok
    timeout: 3s
