# Every key of format 1.
nodePools:
  - name: gpu
    count: 8
    resources: {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}
    labels: {nvidia.com/gpu.product: H100}
    taints: [{key: example.com/costly, value: "true", effect: PreferNoSchedule}]
    zones: [zone-a, zone-b]
    nodesPerRack: 2
    racksPerBlock: 2
  - {name: contested, count: 2, resources: {example.com/contested: 1}}
  - {name: busy, count: 2, resources: {example.com/busy: 1}}
nodeAgents: 1
schedulers: 2
featureGates:
  GenericWorkload: true
  GangScheduling: true
  WorkloadSchedulingCycle: true
  OpportunisticBatching: false
  AtomicGangBind: true
  DelayedPreemption: true
topology:
  levels: [topology.kubernetes.io/zone, cortex/topology-block, cortex/topology-rack]
queue:
  order: largest-first
  initialBackoff: 500ms
  maxBackoff: 4
  flushAfter: 1h30m
  leaseTimeout: 8s
scheduling:
  names: [default-scheduler, muster, volcano]
  configuration: scheduler.yaml
  permitTimeout: 4m
  partialGangTimeout: 20s
  brokenGangTimeout: 2d
  preemptionTimeout: 90s
  reserveAfter: 3s
nodeLifecycle:
  heartbeatInterval: 5s
  gracePeriod: 30s
  defaultToleration: 2m
apiServer:
  port: 0
  history: true
  watchWindow: 5000
