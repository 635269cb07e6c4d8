# Two copies of `muster schedule`, of which one is active. Apply rbac.yaml first, and name your own image.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: muster
  namespace: kube-system
  labels: &labels {app.kubernetes.io/name: muster}
spec:
  replicas: 2
  selector: {matchLabels: *labels}
  template:
    metadata: {labels: *labels}
    spec:
      serviceAccountName: muster
      priorityClassName: system-cluster-critical  # so that no gang evicts its own scheduler
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: muster
          image: muster:0.1.0
          command: [muster, schedule, "--listen=:8080"]
          ports: [{name: http, containerPort: 8080}]
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:  # Patient: the first list of a large cluster keeps the process busy.
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 12
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}  # Memory grows with the cluster's pods, so there is no limit.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
