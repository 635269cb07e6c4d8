# Consecutive pods differ in their CPU request, and a request comes round again after .shapes pods.
metadata:
  generateName: varied-
spec:
  containers:
    - name: pause
      image: pause:3.10
      ports: [{containerPort: 80}]
      resources:
        requests: {cpu: "{{AddInt 100 (Mod .Index .shapes)}}m", memory: 500Mi}
        limits: {cpu: "{{AddInt 100 (Mod .Index .shapes)}}m", memory: 500Mi}
