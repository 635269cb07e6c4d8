description: >
  One of two schedulers freezes with a plan in hand. The queue presumes it dead and gives the gang to the
  other one. When it wakes, its stale plan is refused.
cluster:
  nodePools:
    - name: gpu
      count: 8
      resources: {nvidia.com/gpu: 8}
  schedulers: 2
  queue: {leaseTimeout: 3s}
gangs:
  - {name: train, size: 8, requests: {nvidia.com/gpu: 8}}
timeline:
  - at: 0s
    fault: {kind: pause, target: scheduler, point: after-assume, for: 10s}
  - at: 8s
    expect: [{running: 8}]
expect:
  - {running: 8, total: 8}
