# stage-patch.yaml completes each stage, and its autoscaler sets its replicas.
# Each admission pod keeps its index of the audit log on a volume, so that it need not rebuild that when it restarts.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: admission}
spec:
  serviceName: stages
  podManagementPolicy: Parallel
  # A volume that no pod uses would keep the names of users who are purged later.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Delete}
  volumeClaimTemplates:
    - metadata: {name: index}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 20Gi}}
  selector: {matchLabels: {stage: admission}}
  template:
    metadata:
      labels: {stage: admission}
    spec:
      securityContext: {fsGroup: 65532}
      containers:
        - name: sluice
          args: [serve, --stages=admission, --config=/etc/sluice/sluice.yaml, --data=/var/lib/sluice-index, "--http=:4280", --json]
          volumeMounts:
            - {name: index, mountPath: /var/lib/sluice-index}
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
