# Not run on a cluster: only checked against the schemas. See docs/clusters.md.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: cdlgan-worker
spec:
  scaleTargetRef: {name: cdlgan-worker}
  minReplicaCount: 0
  maxReplicaCount: 8
  pollingInterval: 15
  cooldownPeriod: 300
  # The larger answer wins. Every API process gives the same gauges, so queries take their `max`.
  triggers:
    # Running jobs count too, or the pool would shrink as soon as it had taken the queue.
    - type: prometheus
      name: gpus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: max(cdlgan_queued_gpus) + max(cdlgan_busy_gpus)
        # The GPUs of one pod.
        threshold: "1"
        # With no figures, the pool stays as it is.
        ignoreNullValues: "false"
    # Imports and jobs on the CPU ask for no GPU, and still need one worker.
    - type: prometheus
      name: any-job
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: clamp_max(max(cdlgan_jobs{status=~"queued|running"}), 1)
        threshold: "1"
        ignoreNullValues: "false"
