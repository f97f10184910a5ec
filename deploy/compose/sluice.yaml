dispatch:
  backends: [gvisor]
metrics:
  token_file: /run/secrets/metrics.token
