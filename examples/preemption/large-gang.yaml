description: >
  Small jobs keep the cluster nearly full, and a gang of the same priority needs three quarters of it.
  Without a reservation, each node that frees up goes to the next small job.
cluster:
  nodePools: [{name: gpu, count: 16, resources: {nvidia.com/gpu: 8}}]
jobs:
  - name: small
    arrivals: {rate: 24/h, for: 6h}
    requests: {nvidia.com/gpu: 8}
    runFor: {min: 5m, max: 1h}
    estimate: 1.2
  - name: large
    arrivals: {kind: once, at: 1h, count: 1}
    size: 12
    requests: {nvidia.com/gpu: 8}
    runFor: 30m
    estimate: 1.2
variants:
  reservation off: {scheduling.reserveAfter: null}
  reservation on: {}
