# Forty of these fill a node.
metadata:
  generateName: plain-
spec:
  containers:
    - name: pause
      image: pause:3.10
      ports: [{containerPort: 80}]
      resources:
        requests: {cpu: 100m, memory: 500Mi}
        limits: {cpu: 100m, memory: 500Mi}
