description: >
  One job of 64 nodes does 60 days of work. Each node fails every 32 days, so the job is hit twice a day.
  A checkpoint takes five minutes. How often should it save?
cluster:
  nodePools: [{name: gpu, count: 72, resources: {nvidia.com/gpu: 8}}]
failures: {nodeMtbf: 32d, repairTakes: 4h}
jobs:
  - name: pretrain
    arrivals: {kind: once, count: 1}
    size: 64
    requests: {nvidia.com/gpu: 8}
    runFor: 60d
    checkpointEvery: 1h
    checkpointTakes: 5m
    restartTakes: 10m
variants:
  every 10m: {jobs.pretrain.checkpointEvery: 10m}
  every 20m: {jobs.pretrain.checkpointEvery: 20m}
  every 40m: {jobs.pretrain.checkpointEvery: 40m}
  every 80m: {jobs.pretrain.checkpointEvery: 80m}
  every 160m: {jobs.pretrain.checkpointEvery: 160m}
  every 320m: {jobs.pretrain.checkpointEvery: 320m}
