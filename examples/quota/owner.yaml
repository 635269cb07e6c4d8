# Team A wants its 16 GPUs back.
apiVersion: batch/v1
kind: Job
metadata:
  name: a-own
  labels: {kueue.x-k8s.io/queue-name: team-a}
spec:
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
