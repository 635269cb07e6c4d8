description: >
  An hour of serving on 512 GPUs: single replicas that come in bursts as traffic grows, and models that span
  the nodes of one rack. The figures are invented, not measured.
cluster:
  nodePools:
    - name: gpu
      count: 64
      resources: {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}
      zones: [zone-a, zone-b]
      nodesPerRack: 8
      racksPerBlock: 2
jobs:
  - name: replica
    arrivals: {kind: ramp, rate: 4/m, to: 16/m, for: 1h}
    lone: true
    shapes:
      - {requests: {cpu: 8, memory: 64Gi, nvidia.com/gpu: 1}, weight: 6}
      - {requests: {cpu: 16, memory: 128Gi, nvidia.com/gpu: 2}, weight: 3}
      - {requests: {cpu: 32, memory: 256Gi, nvidia.com/gpu: 4}}
    runFor: {mean: 10m, min: 1m, max: 40m}
    podSpec: &tolerant {tolerations: [{key: nvidia.com/gpu, operator: Exists}]}  # for the nodes of --from
  - name: spike
    arrivals: {kind: bursts, rate: 4/m, burst: 30, for: 1h}
    lone: true
    requests: {cpu: 8, memory: 64Gi, nvidia.com/gpu: 1}
    runFor: {min: 2m, max: 8m}
    podSpec: *tolerant
  - name: sharded
    arrivals: {rate: 20/h, for: 1h}
    size: {oneOf: [2, 4], weights: [3, 1]}
    requests: {cpu: 64, memory: 768Gi, nvidia.com/gpu: 8}
    runFor: {min: 10m, max: 30m}
    requiredTopology: cortex/topology-rack
    disruptAll: true
    podSpec: *tolerant
