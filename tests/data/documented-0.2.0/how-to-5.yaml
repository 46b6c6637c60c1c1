kind: shell
schedule: "@daily"
spec: { command: ./write-post.sh }
post_commands:
  - run: ./publish.sh
    when: ok
    confirm: ./is-published.sh
