description: >
  Pods are bound one by one, as in Kubernetes, and the scheduler dies between two binds. It stays away for
  longer than partialGangTimeout, so the part that was bound is rolled back, the Job makes those pods
  again, and the gang starts whole.
cluster:
  nodePools:
    - name: gpu
      count: 8
      resources: {nvidia.com/gpu: 8}
  featureGates: {AtomicGangBind: false}
  queue: {leaseTimeout: 3s}
  scheduling: {partialGangTimeout: 5s}
manifests:
  - manifests/training-job.yaml
timeline:
  - at: 0s
    fault: {kind: kill, target: scheduler, point: between-binds, for: 10s}
  - at: 3s
    expect: [{pods: train-*, bound: {min: 1, max: 3}}]
  - at: 9s
    expect: [{pods: train-*, bound: 0}]
expect:
  - {pods: train-*, running: 4}
