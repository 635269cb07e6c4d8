description: >
  Two gangs of four on four nodes. Their pods arrive in turns, and their PodGroups last. Under Kubernetes 1.35's
  gates each gang takes two nodes and waits at Permit for the other two, until the timeout of five minutes.
cluster:
  nodePools: [{name: gpu, count: 4, resources: {nvidia.com/gpu: 8}}]
jobs:
  - name: gang
    arrivals: {kind: once, count: 2}
    size: 4
    requests: {nvidia.com/gpu: 8}
    runFor: 1m
    memberGap: 1s
    groupLast: true
variants:
  "1.35":
    featureGates: {WorkloadSchedulingCycle: false, AtomicGangBind: false, DelayedPreemption: false}
  default: {}
