# Every kind of fault in format 1, each with all its keys, and every verb.
preset: mixed
cluster: cluster.yaml
jobs: []
gangs:
  - {name: train, size: 2, count: 4, every: 6s, requests: {nvidia.com/gpu: 1}}
timeline:
  - {at: 0s, fault: {kind: kill, target: scheduler, point: after-assume, for: 1s}}
  - {at: 1s, fault: {kind: pause, target: scheduler, point: after-commit, for: 1s}}
  - {at: 1s, fault: {kind: kill, target: apiserver, point: before-commit-reply, for: 1s}}
  - {at: 2s, fault: {kind: restart, target: controllers}}
  - {at: 3s, fault: {kind: delay, source: queue, target: apiserver, delay: 50ms, jitter: 10ms, for: 1s}}
  - {at: 4s, fault: {kind: loss, source: scheduler-0, target: queue, rate: 0.5, for: 1s}}
  - {at: 5s, fault: {kind: lose-replies, source: client, target: apiserver, rate: 0.5, for: 1s}}
  - {at: 6s, fault: {kind: duplicate, source: nodeagent, target: apiserver, rate: 0.5, for: 1s}}
  - {at: 7s, fault: {kind: partition, source: scheduler-1, target: queue, oneWay: true, for: 1s}}
  - {at: 8s, fault: {kind: cut-watch, target: queue, for: 1s}}
  - {at: 9s, fault: {kind: lag-watch, target: scheduler, delay: 100ms, for: 1s}}
  - {at: 10s, fault: {kind: expire-watches, target: controllers, for: 1s}}
  - at: 11s
    fault:
      kind: api-error
      verbs: [create, update, patch, apply, status, delete, evict, bind, get, commit, list, watch]
      resource: pods
      source: client
      name: train-*
      code: 503
      rate: 0.5
      times: 2
      for: 2s
  - {at: 12s, fault: {kind: fail-binds, name: train-*, code: 500, rate: 0.5, times: 1, for: 2s}}
  - {at: 14s, fault: {kind: throttle, perSecond: 100, for: 1s}}
  - {at: 15s, fault: {kind: slow-disk, delay: 10ms, for: 1s}}
  - {at: 16s, fault: {kind: full-disk, for: 1s}}
  - at: 17s
    fault:
      <<: &nodes {node: gpu-*, rack: gpu-rack-0, zone: zone-a, labels: {muster/pool: gpu}, for: 1s}
      kind: lose-nodes
  - {at: 18s, fault: {<<: *nodes, kind: flap-nodes, down: 300ms, up: 300ms}}
  - {at: 19s, fault: {<<: *nodes, kind: drain-nodes}}
  - {at: 20s, fault: {<<: *nodes, kind: crash-pods, name: train-0-*, rate: 0.5}}
  - {at: 21s, fault: {<<: *nodes, kind: refuse-pods, name: train-0-*, rate: 0.5}}
  - {at: 22s, fault: {<<: *nodes, kind: slow-stop, name: train-0-*, rate: 0.5, delay: 1s}}
until: rest
