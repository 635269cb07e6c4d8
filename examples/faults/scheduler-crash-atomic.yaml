description: >
  The scheduler dies after it has chosen nodes for a gang, and again after it has committed the next one.
  A gang is bound in one transaction, so neither crash can leave a part of one behind.
cluster:
  nodePools:
    - name: gpu
      count: 8
      resources: {nvidia.com/gpu: 8}
  queue: {leaseTimeout: 3s}
gangs:
  - {name: first, size: 4, requests: {nvidia.com/gpu: 8}}
  - {name: second, size: 4, requests: {nvidia.com/gpu: 8}, at: 8s}
timeline:
  - at: 0s
    fault: {kind: kill, target: scheduler, point: after-assume, for: 2s}
  - at: 1s
    expect: [{pods: first-*, bound: 0}]
  - at: 8s
    fault: {kind: kill, target: scheduler, point: after-commit}
expect:
  - {running: 8}
