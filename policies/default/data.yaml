# Most changes to policy are changes to this file. After one, run
# `sluice policy check` and `sluice policy test`.
settings:
  # Ceilings. A request that asks for more time, memory or CPUs is denied.
  limits:
    timeout_seconds: 3600
    memory_mb: 8192
    cpus: 4
    processes: 256
    # Where a back end keeps files in memory, a disk as large as the memory is
    # cut to half of that, and at least 512 MB.
    disk_mb: 10240
    output_mb: 16
    artifacts_mb: 1024
    egress_mb: 2048
    connections: 64

  # Accept rlimits and a watchdog on a host that delegates no cgroup. They are
  # always accepted by `sluice run` and by a loopback server with no users.
  soft_limits: false

  # Each quota has `per` (tenant, caller or user) and any of: concurrency,
  # rate_per_minute, executions_per_day, executions_per_month,
  # cpu_seconds_per_day, cpu_seconds_per_month, usd_per_day, usd_per_month.
  quotas: []

  sessions:
    per_tenant: 200
    snapshots_per_tenant: 200
    # With no turn for this long a session is paused: it is saved, and the next
    # turn resumes it. With `pause: false` it expires instead.
    idle_seconds: 900
    pause: true
    # From its opening, paused or not. `extend` can lengthen it to the second.
    lifetime_seconds: 28800
    max_lifetime_seconds: 604800

  root:
    # Lets a request ask for sudo and a writable root file system of its own.
    enabled: true
    # Also where only namespaces or a container lie between root and a host's kernel.
    on_shared_kernel: false

  processes:
    # Lets a program be sent input while it runs, as on a terminal. That input
    # is recorded, and cannot be analysed.
    live_input: true
    # Lets turns with different network access run at once in a session. A
    # hostile program in one could then use the other's.
    shared_network: true
    # In place of limits.timeout_seconds, for a concurrent turn or a terminal in a session.
    timeout_seconds: 604800

  volumes:
    per_tenant: 100
    # The most that the files of one may add up to.
    size_mb: 10240

  previews:
    # Lets a session serve a port to whoever has its URL. That is always allowed
    # by a loopback server with no users.
    enabled: false
    # If not empty, only these.
    ports: []
    lifetime_seconds: 3600

  network:
    # Hosts that a request may name, as "host", "host:port" or "*.domain".
    # TLS is opened, so that policy sees each call and DLP each body.
    hosts: []
    # The same, but TLS is passed through and nothing in it is scanned.
    uninspected_hosts: []

  packages:
    # Opens the package indexes that the operator has configured.
    enabled: false
    # If not empty, only these packages may be asked for by name.
    allow: []

  git:
    # Any repository for which the tenant has a credential may be read. These
    # prefixes, such as "https://git.example.com/open/", need no credential.
    public: []
    # Prefixes that may be read beside the repository, for submodules.
    also_readable: []
    # Branches that may be pushed. "*" stands for any text.
    push_branches: ["sluice/*"]
    force_push: false
    delete_branches: false
    push_tags: false

  analysis:
    deny_severities: [critical]
    # Findings of these severities wait for an approver.
    hold_severities: []
    # Languages that may run although no analyzer reads them, such as "c".
    unanalyzed_languages: []
    # The built-in analyzers and every pushed plugin run, except those disabled.
    disabled: []
    # Plugins on trial: their findings are reported and never acted on.
    advisory: []
    # Plugin name to the digest that must be used.
    pinned: {}
    # Plugin name to its settings.
    plugin_settings: {}

  approval:
    expires_minutes: 1440

  backends:
    # Strongest first. A request may name any of these. Otherwise it gets the
    # first that a worker has, and moves down the list while that one is busy or
    # down. To use e2b, daytona, modal, vercel or cloudflare, add it.
    order: [firecracker, gvisor, docker, local]
    # Work never moves to these from another back end.
    no_fallback: [local]
    # The first route whose `when` holds stands in for `order`. For example:
    #   - when: {tenants: [acme]}
    #     order: [e2b, gvisor]
    #     weights: {e2b: 90, gvisor: 10}
    routes: []

  # Each list holds categories or classes. Block wins over redact, and redact
  # over allow, but a class in `allow` is excepted from its category in `redact`.
  # What is in no list is redacted.
  #
  # `opaque` is what DLP cannot look inside. A list can also name one reason:
  # opaque-image, -binary, -encrypted, -corrupt, -limit or -compression. To
  # redact such a file is to withhold it.
  release:
    block: []
    redact: [secret, card, bank-account, national-id, custom]
    # Names, street addresses and birth dates in tables are classes of the category email.
    allow: [email, person-name, street-address, birth-date, phone, ip-address, opaque-image, opaque-binary]
    # Where plainly made-up passwords and published test cards are only reported.
    allow_low_confidence: [git-push, diff, pull-request]
    # The classes of an app's own login, which a preview lets through.
    allow_in_previews: [jwt, cookie, csrf-token]
    # Fingerprints of single values that are known to be harmless.
    except_fingerprints: []

# Detectors of your own: class, pattern, keywords, words, validator, examples.
detectors: []
