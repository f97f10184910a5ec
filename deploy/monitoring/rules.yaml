# Every admission process reports the whole deployment's queues and streams, so these take their max.
groups:
  - name: sluice-load
    rules:
      - record: sluice:stage_load
        labels: {stage: admission}
        expr: max(sluice_queue_depth{step="admission"})
      - record: sluice:stage_load
        labels: {stage: analysis}
        expr: max(sluice_queue_depth{step="analysis"})
      - record: sluice:stage_load
        labels: {stage: dispatch}
        expr: sum(max by (step) (sluice_queue_depth{step=~"dispatch-.*|running"}))
      # DLP's queue is the requests that it has not answered. This is their mean number.
      - record: sluice:stage_load
        labels: {stage: dlp}
        expr: sum(rate(sluice_stage_seconds_sum{step="dlp"}[2m])) or vector(0)

  - name: sluice-alerts
    rules:
      - alert: SluiceNoAdmission
        expr: absent(sluice_backlog_limit and on (job, instance) sluice_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No admission process is ready, so no request is accepted."}
      - alert: SluiceProcessNotReady
        expr: sluice_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is not ready. Its /readyz says why."}
      - alert: SluiceNoWorker
        expr: max by (backend) (sluice_workers) == 0
        for: 3m
        labels: {severity: critical}
        annotations: {summary: "No worker is taking work for {{ $labels.backend }}."}
      - alert: SluiceQueueStalled
        expr: max by (step) (sluice_queue_oldest_seconds{step=~"admission|analysis|dispatch-.*"}) > 120
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Executions wait over two minutes for {{ $labels.step }}. Add a replica, or read its log."}
      - alert: SluiceBacklogNearlyFull
        expr: max by (tenant) (sluice_backlog) > 0.8 * scalar(min(sluice_backlog_limit))
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Tenant {{ $labels.tenant }} is near max_backlog, at which its requests are refused."}
      - alert: SluiceFailingExecutions
        expr: sum(rate(sluice_executions_total{status=~"error|interrupted"}[10m])) > 0.02 * sum(rate(sluice_executions_total[10m]))
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Over 2% of executions end as error or interrupted, which is not their code's fault."}
      - alert: SluiceDeadLetters
        expr: sum(increase(sluice_dead_letters_total[15m])) > 0
        labels: {severity: warning}
        annotations: {summary: "A stage gave up on a message. `sluice dead-letters` lists them."}
      - alert: SluiceReplicaMissing
        expr: max(sluice_stream_missing_replicas) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A copy of a stream is down or behind. `sluice status` shows which."}
      - alert: SluiceWritesFail
        expr: max(sluice_storage_failing) == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Writes to the store fail. `sluice status` says why."}
      - alert: SluiceStoreFull
        expr: min(sluice_storage_room_bytes) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The store is full, so all new work is refused. Make room on its disk."}
      - alert: SluiceStoreNearlyFull
        expr: min(sluice_storage_room_bytes) < 0.25 * max(sluice_storage_stored_bytes)
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over 80% of the store's room is used. `sluice status` shows which tenants hold it."}
      - alert: SluiceAuditBehind
        expr: min(sluice_audit_lag_entries) > 5000
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The audit log is behind the journal, and so are budgets, lists and retention."}
      - alert: SluiceAuditIndexStuck
        expr: sluice_audit_index_lag_records > 0 and resets(sluice_audit_index_lag_records[5m]) == 0 and sluice_audit_index_lag_records offset 5m > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot write its audit index, so lists, searches, purges and usage fail there."}
