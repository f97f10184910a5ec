apiVersion: v1
kind: Namespace
metadata:
  name: sluice
  labels:
    # Dispatch needs this. The other pods would pass "restricted".
    pod-security.kubernetes.io/enforce: privileged
