dispatch:
  backends: [gvisor]
  # The dispatch autoscaler's target is three quarters of this.
  slots: 8
metrics:
  token_file: /run/sluice/metrics.token
