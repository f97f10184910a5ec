# What the four stages have in common.
apiVersion: apps/v1
kind: Deployment
metadata: {name: every-stage}
spec:
  template:
    metadata:
      labels: {app: sluice}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Longer than dispatch.drain.
      terminationGracePeriodSeconds: 90
      containers:
        - name: sluice
          image: sluice
          env:
            - {name: HOME, value: /tmp}
            - {name: SLUICE_SERVER, value: "tls://nats-0.nats:4222,tls://nats-1.nats:4222,tls://nats-2.nats:4222"}
            - {name: SLUICE_CA, value: /etc/sluice/ca.crt}
            - {name: SLUICE_CREDENTIALS, value: /run/sluice}
          ports:
            - {name: http, containerPort: 4280}
          # A stage listens once it has joined the cluster, and admission once its index has caught up with the
          # audit log. If that takes longer than this allows, it goes on from where it was after the restart.
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 450}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5, periodSeconds: 5}
          volumeMounts:
            - {name: settings, mountPath: /etc/sluice}
            - {name: credentials, mountPath: /run/sluice}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: settings}}
        - {name: tmp, emptyDir: {}}
