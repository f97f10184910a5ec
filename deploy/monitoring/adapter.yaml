# The configuration with which prometheus-adapter serves the autoscalers' metric.
externalRules:
  - seriesQuery: sluice:stage_load
    name: {as: sluice_stage_load}
    resources: {namespaced: false}
    metricsQuery: max by (stage) (<<.Series>>{<<.LabelMatchers>>})
