description: >
  Two days of training on 512 GPUs: a few long, large runs that want one zone, and many fine-tuning jobs that
  want one rack. The figures are invented, not measured.
cluster:
  nodePools:
    - name: gpu
      count: 64
      resources: {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}
      zones: [zone-a, zone-b]
      nodesPerRack: 8
      racksPerBlock: 2
jobs:
  - name: pretrain
    arrivals: {rate: 4/d, for: 2d}
    size: {oneOf: [16, 32], weights: [3, 1]}
    requests: {cpu: 88, memory: 900Gi, nvidia.com/gpu: 8}
    runFor: {median: 6h, p95: 16h, max: 1d}
    estimate: 1.5
    priority: 100
    requiredTopology: topology.kubernetes.io/zone
    preferredTopology: cortex/topology-rack
    disruptAll: true
    stopTakes: 20s
    podSpec: &tolerant {tolerations: [{key: nvidia.com/gpu, operator: Exists}]}  # for the nodes of --from
  - name: finetune
    arrivals: {rate: 6/h, for: 2d}
    size: {oneOf: [1, 2, 4, 8], weights: [4, 3, 2, 1]}
    shapes:
      - {requests: {cpu: 88, memory: 900Gi, nvidia.com/gpu: 8}, weight: 2}
      - {requests: {cpu: 44, memory: 450Gi, nvidia.com/gpu: 4}}
    runFor: {median: 1h, p95: 5h, max: 12h}
    estimate: 2
    preferredTopology: cortex/topology-rack
    disruptAll: true
    stopTakes: 10s
    resubmits: 20
    resubmitAfter: 30s
    podSpec: *tolerant
