description: >
  Three teams own 64 GPUs each. For two days vision asks for more than twice that, speech for a third more, and
  search for a quarter of it. Should the idle GPUs be lent, and to whom?
cluster:
  nodePools: [{name: gpu, count: 24, resources: {nvidia.com/gpu: 8}}]
manifests: [manifests/cohort.yaml]
jobs:
  - &class
    name: vision
    team: vision
    arrivals: {rate: 4.5/h, for: 2d}
    size: {oneOf: [1, 2, 4], weights: [2, 1, 1]}
    requests: {nvidia.com/gpu: 8}
    runFor: {min: 1h, max: 3h}
    checkpointEvery: 30m
    checkpointTakes: 30s
    restartTakes: 2m
  - {<<: *class, name: speech, team: speech, arrivals: {rate: 2.7/h, for: 2d}}
  - {<<: *class, name: search, team: search, arrivals: {rate: 0.5/h, for: 2d}}
variants:
  static partitions: {manifests: [manifests/partitions.yaml]}
  borrowing: {}
  fair share: {quota.fairSharing: true}
