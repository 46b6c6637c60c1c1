# config.yaml
cluster:
  temporal: https://temporal.example.org:7233
  node: laptop
  labels: [gpu]
