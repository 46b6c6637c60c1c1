description: Gather, work, deliver - how full this disk is
kind: shell
schedule: every:10s  # Short, so that you see it at once. `apx init` makes it daily.
pre_commands:
  - df -Pk . | tail -n 1
spec:
  command: |
    echo "$APX_PRE_OUTPUT" | awk '{ printf "%s of the disk is used, and %.1f GiB are free\n", $(NF-1), $(NF-2) / 1048576 }'
post_commands:
  # To get it on your phone, add a channel with `apx channel add`, and make this: apx send
  - cat > "$APX_RUN_DIR/report.txt"
