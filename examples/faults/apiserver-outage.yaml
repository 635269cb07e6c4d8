description: >
  The API server is killed just after it has made a gang's binds durable, before it can say so, and stays
  away for 10 seconds while more gangs are submitted. Every gang runs, and no pod is bound twice.
cluster:
  nodePools:
    - name: gpu
      count: 8
      resources: {nvidia.com/gpu: 8}
gangs:
  - {name: train, count: 8, size: 4, every: 1s, requests: {nvidia.com/gpu: 2}}
timeline:
  - at: 2s
    fault: {kind: kill, target: apiserver, point: before-commit-reply, for: 10s}
expect:
  - {pods: train-*, running: 32}
