# For a Prometheus in the same Kubernetes cluster.
global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [rules.yaml]
scrape_configs:
  - job_name: sluice
    authorization: {credentials_file: /run/sluice/metrics.token}
    dns_sd_configs:
      - {names: [stages.sluice.svc.cluster.local], type: A, port: 4280}
