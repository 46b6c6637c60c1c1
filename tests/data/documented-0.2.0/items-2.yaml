kind: shell
schedule: "@daily"
for_each: [acme, globex]
spec:
  command: ./report.sh "$APX_ITEM"
