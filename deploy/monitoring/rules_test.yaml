# Run with `promtool test rules`. All is well for ten minutes, and then everything is wrong.
rule_files: [rules.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'sluice_ready{job="sluice", instance="a"}', values: 1+0x9 0+0x20}
      - {series: 'sluice_backlog_limit{job="sluice", instance="a"}', values: 100+0x30}
      - {series: 'sluice_backlog{tenant="acme"}', values: 80+0x9 81+0x20}
      - {series: 'sluice_workers{backend="gvisor"}', values: 1+0x9 0+0x20}
      - {series: 'sluice_queue_oldest_seconds{step="analysis"}', values: 1+0x9 200+60x20}
      - {series: 'sluice_queue_oldest_seconds{step="held"}', values: 9000+0x30}
      - {series: 'sluice_executions_total{status="failed"}', values: 0+100x30}
      - {series: 'sluice_executions_total{status="error"}', values: 0+1x9 20+10x20}
      - {series: sluice_dead_letters_total, values: 0+0x9 1+0x20}
      - {series: 'sluice_stream_missing_replicas{stream="SLUICE_JOURNAL"}', values: 0+0x9 1+0x20}
      - {series: sluice_storage_failing, values: 0+0x9 1+0x20}
      - {series: sluice_storage_stored_bytes, values: 1000+0x30}
      - {series: sluice_storage_room_bytes, values: 300+0x9 0+0x20}
      - {series: sluice_audit_lag_entries, values: 10+0x9 9000+0x20}
      - {series: 'sluice_audit_index_lag_records{instance="a"}', values: 0 9 5 7 3 8 0 4 6 2 3+1x20}
      - {series: 'sluice_queue_depth{instance="a", step="admission"}', values: 1+0x30}
      - {series: 'sluice_queue_depth{instance="a", step="analysis"}', values: 2+0x30}
      - {series: 'sluice_queue_depth{instance="a", step="dispatch-gvisor"}', values: 30+0x30}
      - {series: 'sluice_queue_depth{instance="b", step="dispatch-gvisor"}', values: 30+0x30}
      - {series: 'sluice_queue_depth{instance="a", step="running"}', values: 8+0x30}
      - {series: 'sluice_stage_seconds_sum{step="dlp"}', values: 0+90x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 9m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 22m
        exp_samples:
          - {labels: '{alertname="SluiceNoAdmission"}', value: 1}
          - {labels: '{alertname="SluiceProcessNotReady"}', value: 1}
          - {labels: '{alertname="SluiceNoWorker"}', value: 1}
          - {labels: '{alertname="SluiceQueueStalled"}', value: 1}
          - {labels: '{alertname="SluiceBacklogNearlyFull"}', value: 1}
          - {labels: '{alertname="SluiceFailingExecutions"}', value: 1}
          - {labels: '{alertname="SluiceDeadLetters"}', value: 1}
          - {labels: '{alertname="SluiceReplicaMissing"}', value: 1}
          - {labels: '{alertname="SluiceWritesFail"}', value: 1}
          - {labels: '{alertname="SluiceStoreFull"}', value: 1}
          - {labels: '{alertname="SluiceStoreNearlyFull"}', value: 1}
          - {labels: '{alertname="SluiceAuditBehind"}', value: 1}
          - {labels: '{alertname="SluiceAuditIndexStuck"}', value: 1}
      - expr: max by (stage) (sluice:stage_load)
        eval_time: 5m
        exp_samples:
          - {labels: '{stage="admission"}', value: 1}
          - {labels: '{stage="analysis"}', value: 2}
          - {labels: '{stage="dispatch"}', value: 38}
          - {labels: '{stage="dlp"}', value: 1.5}
