# config.yaml
on_failure:
  - apx send "$APX_ROUTINE - $APX_ERROR"
ping: https://monitor.example.org/apx
