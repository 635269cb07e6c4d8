# Kueue's labels make a gang without a group object, so every write of the gang is timed.
metadata:
  generateName: labelled-member-
  labels: {kueue.x-k8s.io/pod-group-name: gang}
  annotations: {kueue.x-k8s.io/pod-group-total-count: "{{.Count}}"}
spec:
  containers:
    - name: pause
      image: pause:3.10
      ports: [{containerPort: 80}]
      resources:
        requests: {cpu: 100m, memory: 500Mi}
        limits: {cpu: 100m, memory: 500Mi}
