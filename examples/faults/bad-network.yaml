description: >
  Short jobs compete for the cluster while requests are delayed and duplicated, replies get lost, a watch
  lags and the disk is slow. All of them finish.
cluster:
  nodePools:
    - name: gpu
      count: 8
      resources: {nvidia.com/gpu: 8}
  schedulers: 2
gangs:
  - {name: job, count: 24, size: 4, every: 500ms, runFor: 2s, requests: {nvidia.com/gpu: 4}}
timeline:
  - at: 0s
    fault: {kind: delay, delay: 20ms, jitter: 100ms, for: 12s}
  - at: 0s
    fault: {kind: duplicate, rate: 0.3, for: 12s}
  - at: 2s
    fault: {kind: lose-replies, source: scheduler, target: apiserver, rate: 0.2, for: 5s}
  - at: 4s
    fault: {kind: lag-watch, target: scheduler-1, delay: 1s, for: 6s}
  - at: 6s
    fault: {kind: slow-disk, delay: 200ms, for: 4s}
until: finished
expect:
  - {succeeded: 96}
