# Three NATS nodes and the four stages on one host. In this folder:
#
#   sluice cluster init cluster --nodes nats-0,nats-1,nats-2 --alias localhost
#   OWNER=$(id -u) docker compose up -d --wait
#   sluice run -c 'print(6 * 7)' --server tls://localhost:4222 --ca cluster/ca.crt --credentials cluster/users/default.login
name: sluice

x-nats: &nats
  image: ${NATS_IMAGE:-nats:2.15-alpine}
  entrypoint: [nats-server, -c, nats.conf]
  working_dir: /etc/nats
  restart: unless-stopped
  read_only: true

# Each stage is given its own login and no other.
x-stage: &stage
  image: ${SLUICE_IMAGE:-sluice}
  user: ${OWNER:?set it to the id of the user who can read the cluster folder}
  environment:
    HOME: /tmp
    SLUICE_SERVER: tls://nats-0:4222,tls://nats-1:4222,tls://nats-2:4222
    SLUICE_CA: /run/secrets/ca.crt
    SLUICE_CREDENTIALS: /run/secrets
  configs: [{source: settings, target: /etc/sluice/sluice.yaml}]
  read_only: true
  tmpfs: ["/tmp:exec"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 90s
  healthcheck:
    test: [CMD, curl, -fsS, "http://127.0.0.1:4280/readyz"]
    interval: 5s
    start_period: 2m
  # These order the stop. The start needs no order.
  depends_on: [nats-0, nats-1, nats-2]

services:
  nats-0:
    <<: *nats
    volumes: ["./cluster/nodes/nats-0:/etc/nats:ro", "nats-0:/var/lib/sluice-nats"]
    ports: ["127.0.0.1:4222:4222"]
  nats-1:
    <<: *nats
    volumes: ["./cluster/nodes/nats-1:/etc/nats:ro", "nats-1:/var/lib/sluice-nats"]
    ports: ["127.0.0.1:4223:4222"]
  nats-2:
    <<: *nats
    volumes: ["./cluster/nodes/nats-2:/etc/nats:ro", "nats-2:/var/lib/sluice-nats"]
    ports: ["127.0.0.1:4224:4222"]

  admission:
    <<: *stage
    command: [serve, --stages=admission, --config=/etc/sluice/sluice.yaml, --data=/var/lib/sluice-index, "--http=:4280", --json]
    volumes: ["audit-index:/var/lib/sluice-index"]
    secrets: [ca.crt, metrics.token, admission.login, audit.key]
    ports: ["127.0.0.1:4280:4280"]
  analysis:
    <<: *stage
    command: [serve, --stages=analysis, --config=/etc/sluice/sluice.yaml, "--http=:4280", --json]
    secrets: [ca.crt, metrics.token, analysis.login]
  dlp:
    <<: *stage
    command: [serve, --stages=dlp, --config=/etc/sluice/sluice.yaml, "--http=:4280", --json]
    secrets: [ca.crt, metrics.token, dlp.login]
  # gVisor makes namespaces and cgroups, so this container is barely confined. The
  # boundary around a program is its sandbox, and not the container.
  dispatch:
    <<: *stage
    command: [serve, --stages=dispatch, --config=/etc/sluice/sluice.yaml, "--http=:4280", --json]
    secrets: [ca.crt, metrics.token, dispatch.login]
    user: "0"
    cap_drop: []
    cap_add: [SYS_ADMIN, SYS_PTRACE]
    security_opt: [seccomp=unconfined, apparmor=unconfined]
    cgroup: host
    volumes: ["/sys/fs/cgroup:/sys/fs/cgroup"]
    depends_on: [admission, dlp]

configs:
  settings: {file: sluice.yaml}

secrets:
  ca.crt: {file: cluster/ca.crt}
  audit.key: {file: cluster/credentials/audit.key}
  metrics.token: {file: cluster/credentials/metrics.token}
  admission.login: {file: cluster/credentials/admission.login}
  analysis.login: {file: cluster/credentials/analysis.login}
  dispatch.login: {file: cluster/credentials/dispatch.login}
  dlp.login: {file: cluster/credentials/dlp.login}

volumes:
  audit-index:
  nats-0:
  nats-1:
  nats-2:
