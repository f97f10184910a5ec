# Each stage scales on the work that is in its queue or in hand. Prometheus records that
# with ../monitoring/rules.yaml, and prometheus-adapter serves it with ../monitoring/adapter.yaml.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: admission}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: admission}
  minReplicas: 2
  maxReplicas: 6
  metrics:
    - type: External
      external:
        metric: {name: sluice_stage_load, selector: {matchLabels: {stage: admission}}}
        target: {type: AverageValue, averageValue: "64"}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: analysis}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: analysis}
  minReplicas: 2
  maxReplicas: 12
  metrics:
    - type: External
      external:
        metric: {name: sluice_stage_load, selector: {matchLabels: {stage: analysis}}}
        target: {type: AverageValue, averageValue: "8"}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: dispatch}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: dispatch}
  minReplicas: 2
  maxReplicas: 50
  metrics:
    - type: External
      external:
        metric: {name: sluice_stage_load, selector: {matchLabels: {stage: dispatch}}}
        target: {type: AverageValue, averageValue: "6"}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: dlp}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: dlp}
  minReplicas: 2
  maxReplicas: 12
  metrics:
    - type: External
      external:
        metric: {name: sluice_stage_load, selector: {matchLabels: {stage: dlp}}}
        target: {type: AverageValue, averageValue: 700m}
