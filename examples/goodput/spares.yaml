description: >
  A job of 64 nodes shares 80 with a backlog of one-node jobs that it may not preempt. When it loses a node, the
  other 63 wait for a replacement. A spare ends that wait, but does no work meanwhile. How many should there be?
cluster:
  nodePools: [{name: gpu, count: 80, resources: {nvidia.com/gpu: 8}}]
failures: {nodeMtbf: 60d, repairTakes: {mean: 2d}}
duration: 90d
until: rest
check: false
jobs:
  - name: pretrain
    arrivals: {kind: once, count: 1}
    size: 64
    requests: &node {nvidia.com/gpu: 8}
    checkpointEvery: 1h
    checkpointTakes: 2m
    restartTakes: 10m
  - name: batch
    arrivals: {kind: once, at: 1m, count: 500}
    requests: *node
    runFor: {min: 2d, max: 6d}
    checkpointEvery: 6h
    checkpointTakes: 2m
    restartTakes: 10m
variants:
  no spares: {}
  2 spares: {failures.spares: 2}
  4 spares: {failures.spares: 4}
  8 spares: {failures.spares: 8}
  12 spares: {failures.spares: 12}
