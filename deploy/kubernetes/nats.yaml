apiVersion: v1
kind: Service
metadata: {name: nats}
spec:
  clusterIP: None
  # The nodes must find each other before any is ready.
  publishNotReadyAddresses: true
  selector: {app: nats}
  ports:
    - {name: client, port: 4222}
    - {name: route, port: 6222}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: nats}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: nats}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: nats}
spec:
  serviceName: nats
  replicas: 3
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: nats}}
  template:
    metadata:
      labels: {app: nats}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext: {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: nats}}}
      containers:
        - name: nats
          image: nats:2.15-alpine
          command: [sh, -c, 'cd "/etc/nats/$HOSTNAME" && exec nats-server -c nats.conf']
          ports:
            - {name: client, containerPort: 4222}
            - {name: route, containerPort: 6222}
          # The node's own monitor listens on loopback only.
          readinessProbe:
            exec: {command: [wget, -qO-, "http://127.0.0.1:8222/healthz"]}
            timeoutSeconds: 5
          lifecycle:
            preStop: # It hands over the streams that it leads, and its clients.
              exec: {command: [sh, -c, kill -USR2 1 && sleep 35]}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: nodes, mountPath: /etc/nats}
            - {name: data, mountPath: /var/lib/sluice-nats}
      volumes:
        - name: nodes
          secret:
            secretName: nats
            items:
              - {key: nats-0.nats.conf, path: nats-0/nats.conf}
              - {key: nats-0.accounts.conf, path: nats-0/accounts.conf}
              - {key: nats-0.storage-key.conf, path: nats-0/storage-key.conf}
              - {key: nats-0.tls.crt, path: nats-0/tls.crt}
              - {key: nats-0.tls.key, path: nats-0/tls.key}
              - {key: nats-0.ca.crt, path: nats-0/ca.crt}
              - {key: nats-1.nats.conf, path: nats-1/nats.conf}
              - {key: nats-1.accounts.conf, path: nats-1/accounts.conf}
              - {key: nats-1.storage-key.conf, path: nats-1/storage-key.conf}
              - {key: nats-1.tls.crt, path: nats-1/tls.crt}
              - {key: nats-1.tls.key, path: nats-1/tls.key}
              - {key: nats-1.ca.crt, path: nats-1/ca.crt}
              - {key: nats-2.nats.conf, path: nats-2/nats.conf}
              - {key: nats-2.accounts.conf, path: nats-2/accounts.conf}
              - {key: nats-2.storage-key.conf, path: nats-2/storage-key.conf}
              - {key: nats-2.tls.crt, path: nats-2/tls.crt}
              - {key: nats-2.tls.key, path: nats-2/tls.key}
              - {key: nats-2.ca.crt, path: nats-2/ca.crt}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 50Gi}}
