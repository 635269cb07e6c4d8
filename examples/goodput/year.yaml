description: >
  A year of 16,384 GPUs: 20,000 jobs of three teams, on nodes that fail, some of them often, and racks that fail
  whole. The figures are invented, not measured.
cluster:
  nodePools:
    - {name: gpu, count: 2048, resources: {cpu: 96, nvidia.com/gpu: 8}, nodesPerRack: 16}
failures:
  nodeMtbf: 200d
  repairTakes: {median: 8h, p95: 5d}
  rackMtbf: 3650d
  rackRepairTakes: 4h
  badNodes: {count: 10, nodeMtbf: 10d}
  spares: 16
jobs:
  - name: pretrain
    team: foundation
    arrivals: {rate: 200/365d, count: 200}
    size: {oneOf: [64, 128, 256], weights: [4, 2, 1]}
    requests: &node {cpu: 88, nvidia.com/gpu: 8}
    runFor: {median: 7d, p95: 21d, max: 30d}
    checkpointEvery: 1h
    checkpointTakes: 2m
    restartTakes: 15m
  - name: finetune
    team: products
    arrivals: {rate: 7800/365d, count: 7800}
    size: {oneOf: [2, 4, 8, 16, 32], weights: [4, 4, 3, 2, 1]}
    requests: *node
    runFor: {median: 3d, p95: 14d, max: 30d}
    preferredTopology: cortex/topology-rack
    slowdownAcross: {cortex/topology-rack: 1.1}
    checkpointEvery: 2h
    checkpointTakes: 1m
    restartTakes: 5m
  - name: experiment
    team: research
    arrivals: {rate: 12000/365d, count: 12000}
    shapes: [{requests: {cpu: 11, nvidia.com/gpu: 1}}, {requests: {cpu: 44, nvidia.com/gpu: 4}}, {requests: *node}]
    runFor: {median: 4h, p95: 2d, max: 7d}
    resubmits: 10
