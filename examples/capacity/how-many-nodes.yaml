description: Two weeks of a lab's experiments and training runs, on nodes of 8 GPUs. The figures are invented.
cluster:
  nodePools:
    - name: gpu
      count: 32
      resources: {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}
      nodesPerRack: 8
      pricePerHour: 24
  scheduling:
    configuration:
      apiVersion: kubescheduler.config.k8s.io/v1
      kind: KubeSchedulerConfiguration
      profiles:
        - pluginConfig:
            - name: NodeResourcesFit
              args:
                scoringStrategy: {type: MostAllocated, resources: [{name: nvidia.com/gpu, weight: 1}]}
jobs:
  - name: experiment
    arrivals: {rate: 2/h, for: 14d}
    shapes:
      - {requests: {cpu: 12, nvidia.com/gpu: 1}, weight: 2}
      - {requests: {cpu: 48, nvidia.com/gpu: 4}, weight: 1}
    runFor: {median: 2h, p95: 10h, max: 1d}
  - name: training
    arrivals: {rate: 1/h, for: 14d}
    size: {oneOf: [1, 2, 4, 8], weights: [4, 3, 2, 1]}
    requests: {cpu: 88, nvidia.com/gpu: 8}
    runFor: {median: 5h, p95: 20h, max: 2d}
    estimate: 1.2
    preferredTopology: cortex/topology-rack
check: false
variants:
  fixed: {}
  autoscaled:
    nodePools.gpu.count: 0
    nodePools.gpu.autoscale: {max: 64, startupTakes: 5m, idleFor: 10m}
