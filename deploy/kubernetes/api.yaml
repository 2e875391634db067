# Not run on a cluster: only checked against the schemas. See docs/clusters.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cdlgan-api
spec:
  replicas: 2
  selector:
    matchLabels: {app: cdlgan-api}
  template:
    metadata:
      labels: {app: cdlgan-api}
    spec:
      automountServiceAccountToken: false
      # Their variables would begin with CDLGAN_, as settings do.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: api
          image: registry.example.org/cdlgan-api:0.1.0
          args: [cdlgan, api, --host, 0.0.0.0, --port, "8000"]
          envFrom:
            - secretRef: {name: cdlgan-store}
            - secretRef: {name: cdlgan-api}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          # It migrates the database before it answers.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 10
---
apiVersion: v1
kind: Service
metadata:
  name: cdlgan-api
spec:
  selector: {app: cdlgan-api}
  ports:
    - {name: http, port: 8000, targetPort: http}
