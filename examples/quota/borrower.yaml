# Team B runs two jobs of 16 GPUs. The second borrows all of team A's quota.
apiVersion: batch/v1
kind: Job
metadata:
  name: b-own
  labels: {kueue.x-k8s.io/queue-name: team-b}
spec:
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: b-extra
  labels: {kueue.x-k8s.io/queue-name: team-b}
spec:
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
