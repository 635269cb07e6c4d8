apiVersion: scheduling.k8s.io/v1beta1
kind: PodGroup
metadata: {name: too-large}
spec:
  priority: 100
  schedulingPolicy: {gang: {minCount: 10}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: too-large}
spec:
  parallelism: 10
  completions: 10
  template:
    spec:
      priority: 100
      restartPolicy: Never
      schedulingGroup: {podGroupName: too-large}
      containers:
        - name: main
          image: worker
          resources: {limits: {nvidia.com/gpu: 8}}
