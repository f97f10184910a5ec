# In this folder:
#
#   sluice cluster init cluster --nodes nats-0.nats,nats-1.nats,nats-2.nats --alias nats.sluice.svc,localhost
#   kubectl apply -k .
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sluice

resources: [namespace.yaml, nats.yaml, stages.yaml, autoscalers.yaml]

patches:
  - path: stage-patch.yaml
    target: {kind: Deployment|StatefulSet, name: admission|analysis|dispatch|dlp}
  - patch: |
      - {op: add, path: /spec/strategy, value: {rollingUpdate: {maxUnavailable: 0}}}
    target: {kind: Deployment}

# Name the image that you built from deploy/Dockerfile.
images:
  - {name: sluice, newName: sluice, newTag: latest}

configMapGenerator:
  - name: settings
    files: [sluice.yaml, cluster/ca.crt]

secretGenerator:
  - name: admission
    files: [cluster/credentials/admission.login, cluster/credentials/audit.key, cluster/credentials/metrics.token]
  - name: analysis
    files: [cluster/credentials/analysis.login, cluster/credentials/metrics.token]
  - name: dispatch
    files: [cluster/credentials/dispatch.login, cluster/credentials/metrics.token]
  - name: dlp
    files: [cluster/credentials/dlp.login, cluster/credentials/metrics.token]
  # Its name stays the same, so that new accounts reach the nodes with no restart.
  - name: nats
    options: {disableNameSuffixHash: true}
    files:
      - nats-0.nats.conf=cluster/nodes/nats-0/nats.conf
      - nats-0.accounts.conf=cluster/nodes/nats-0/accounts.conf
      - nats-0.storage-key.conf=cluster/nodes/nats-0/storage-key.conf
      - nats-0.tls.crt=cluster/nodes/nats-0/tls.crt
      - nats-0.tls.key=cluster/nodes/nats-0/tls.key
      - nats-0.ca.crt=cluster/nodes/nats-0/ca.crt
      - nats-1.nats.conf=cluster/nodes/nats-1/nats.conf
      - nats-1.accounts.conf=cluster/nodes/nats-1/accounts.conf
      - nats-1.storage-key.conf=cluster/nodes/nats-1/storage-key.conf
      - nats-1.tls.crt=cluster/nodes/nats-1/tls.crt
      - nats-1.tls.key=cluster/nodes/nats-1/tls.key
      - nats-1.ca.crt=cluster/nodes/nats-1/ca.crt
      - nats-2.nats.conf=cluster/nodes/nats-2/nats.conf
      - nats-2.accounts.conf=cluster/nodes/nats-2/accounts.conf
      - nats-2.storage-key.conf=cluster/nodes/nats-2/storage-key.conf
      - nats-2.tls.crt=cluster/nodes/nats-2/tls.crt
      - nats-2.tls.key=cluster/nodes/nats-2/tls.key
      - nats-2.ca.crt=cluster/nodes/nats-2/ca.crt
