description: >
  Half a day on 512 GPUs that are shared: serving at a high priority, training in the middle, and experiments
  that fill the gaps and start over when evicted. The figures are invented, not measured.
cluster:
  nodePools:
    - name: gpu
      count: 64
      resources: {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}
      zones: [zone-a, zone-b]
      nodesPerRack: 8
      racksPerBlock: 2
jobs:
  - name: serving
    arrivals: {kind: bursts, rate: 24/h, burst: 8, for: 12h}
    lone: true
    requests: {cpu: 16, memory: 128Gi, nvidia.com/gpu: 2}
    runFor: {mean: 1h, min: 5m, max: 3h}
    priority: 1000
    podSpec: &tolerant {tolerations: [{key: nvidia.com/gpu, operator: Exists}]}  # for the nodes of --from
  - name: training
    arrivals: {rate: 2/h, for: 12h}
    size: {oneOf: [4, 8, 16], weights: [3, 2, 1]}
    requests: {cpu: 88, memory: 900Gi, nvidia.com/gpu: 8}
    runFor: {median: 90m, p95: 4h, max: 6h}
    estimate: 1.5
    priority: 100
    preferredTopology: cortex/topology-rack
    disruptAll: true
    stopTakes: 20s
    resubmits: 20
    podSpec: *tolerant
  - name: experiment
    arrivals: {rate: 30/h, for: 12h}
    size: {oneOf: [1, 2, 4], weights: [4, 2, 1]}
    shapes:
      - {requests: {cpu: 8, memory: 64Gi, nvidia.com/gpu: 1}, weight: 2}
      - {requests: {cpu: 40, memory: 400Gi, nvidia.com/gpu: 4}, weight: 2}
      - {requests: {cpu: 88, memory: 900Gi, nvidia.com/gpu: 8}}
    runFor: {median: 30m, p95: 2h, max: 4h}
    estimate: 2
    memberGap: {min: 0s, max: 2s}
    disruptAll: true
    stopTakes: 5s
    resubmits: 20
    resubmitAfter: 10s
    podSpec: *tolerant
