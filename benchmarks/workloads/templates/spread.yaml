# Even over the zones, give or take five pods.
metadata:
  generateName: spread-
  labels: {app: spread}
spec:
  topologySpreadConstraints:
    - topologyKey: topology.kubernetes.io/zone
      maxSkew: 5
      whenUnsatisfiable: DoNotSchedule
      labelSelector: {matchLabels: {app: spread}}
  containers:
    - name: pause
      image: pause:3.10
      ports: [{containerPort: 80}]
      resources:
        requests: {cpu: 100m, memory: 500Mi}
        limits: {cpu: 100m, memory: 500Mi}
