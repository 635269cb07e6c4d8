# No node has this many CPUs.
metadata:
  generateName: oversized-
spec:
  containers:
    - name: pause
      image: pause:3.10
      ports: [{containerPort: 80}]
      resources:
        requests: {cpu: 9, memory: 500Mi}
        limits: {cpu: 9, memory: 500Mi}
