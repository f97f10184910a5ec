# stage-patch.yaml completes each Deployment, and its autoscaler sets its replicas.
apiVersion: apps/v1
kind: Deployment
metadata: {name: admission}
spec:
  selector: {matchLabels: {stage: admission}}
  template:
    metadata:
      labels: {stage: admission}
    spec:
      containers:
        - name: sluice
          args: [serve, --stages=admission, --config=/etc/sluice/sluice.yaml, "--http=:4280", --json]
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}
      volumes:
        - {name: credentials, secret: {secretName: admission}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: analysis}
spec:
  selector: {matchLabels: {stage: analysis}}
  template:
    metadata:
      labels: {stage: analysis}
    spec:
      containers:
        - name: sluice
          args: [serve, --stages=analysis, --config=/etc/sluice/sluice.yaml, "--http=:4280", --json]
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}
      volumes:
        - {name: credentials, secret: {secretName: analysis}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dispatch}
spec:
  selector: {matchLabels: {stage: dispatch}}
  template:
    metadata:
      labels: {stage: dispatch}
    spec:
      containers:
        - name: sluice
          args: [serve, --stages=dispatch, --config=/etc/sluice/sluice.yaml, "--http=:4280", --json]
          resources:
            requests: {cpu: "4", memory: 9Gi}
          # gVisor makes namespaces and cgroups. The boundary around a program is its
          # sandbox, and not this pod, so give dispatch nodes of its own.
          securityContext: {privileged: true, runAsUser: 0}
      volumes:
        - {name: credentials, secret: {secretName: dispatch}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dlp}
spec:
  selector: {matchLabels: {stage: dlp}}
  template:
    metadata:
      labels: {stage: dlp}
    spec:
      containers:
        - name: sluice
          args: [serve, --stages=dlp, --config=/etc/sluice/sluice.yaml, "--http=:4280", --json]
          resources:
            requests: {cpu: 500m, memory: 256Mi}
          securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}
      volumes:
        - {name: credentials, secret: {secretName: dlp}}
---
# The HTTP API and the console. A console session lives in one process.
apiVersion: v1
kind: Service
metadata: {name: sluice}
spec:
  selector: {stage: admission}
  sessionAffinity: ClientIP
  ports:
    - {name: http, port: 4280}
---
# Every stage's pods, for Prometheus to find.
apiVersion: v1
kind: Service
metadata: {name: stages}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: sluice}
  ports:
    - {name: http, port: 4280}
---
# A run's output is withheld if no DLP replica answers.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: dlp}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {stage: dlp}}
