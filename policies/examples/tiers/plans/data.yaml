# A tenant that is not listed is on the free plan.
tenants:
  acme: pro

tiers:
  free:
    limits: {timeout_seconds: 60, memory_mb: 1024, cpus: 1}
    quota: {per: tenant, concurrency: 2, rate_per_minute: 30, cpu_seconds_per_day: 600}
    network: false
  pro:
    limits: {timeout_seconds: 900, memory_mb: 4096, cpus: 2}
    quota: {per: tenant, concurrency: 20, usd_per_month: 200}
    network: true
