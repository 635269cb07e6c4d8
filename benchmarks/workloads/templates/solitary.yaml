# At most one on a node.
metadata:
  generateName: solitary-
  labels: {app: solitary}
spec:
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          namespaces: [bench-0, bench-1]
          labelSelector: {matchLabels: {app: solitary}}
  containers:
    - name: pause
      image: pause:3.10
      ports: [{containerPort: 80}]
      resources:
        requests: {cpu: 100m, memory: 500Mi}
        limits: {cpu: 100m, memory: 500Mi}
