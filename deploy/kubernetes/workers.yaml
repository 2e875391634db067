# Not run on a cluster: only checked against the schemas. See docs/clusters.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cdlgan-worker
spec:
  selector:
    matchLabels: {app: cdlgan-worker}
  template:
    metadata:
      labels: {app: cdlgan-worker}
    spec:
      # On SIGTERM a worker checkpoints and hands its jobs back, within 25 s.
      terminationGracePeriodSeconds: 40
      # The pause container is then process 1, and reaps what a killed job leaves.
      shareProcessNamespace: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: worker
          image: registry.example.org/cdlgan-gpu:0.1.0
          args: [cdlgan, worker]
          envFrom:
            - secretRef: {name: cdlgan-store}
          env:
            - name: CDLGAN_WORKER_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: CDLGAN_WORKER_ADDRESS
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          resources:
            # The worker takes its number of threads from the limit.
            limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          # No liveness probe: a restart mends neither a full disk nor a lost database.
          readinessProbe:
            exec: {command: [cdlgan, worker, --check]}
            periodSeconds: 60
            timeoutSeconds: 30
          volumeMounts:
            - {name: home, mountPath: /var/lib/cdlgan}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - {name: home, emptyDir: {}}
        # NCCL passes gradients between ranks through it.
        - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: 2Gi}}
---
# The ranks of a job across machines do not authenticate each other.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cdlgan-worker
spec:
  podSelector:
    matchLabels: {app: cdlgan-worker}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: cdlgan-worker}
