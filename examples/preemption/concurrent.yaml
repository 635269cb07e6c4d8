description: >
  A gang evicts two pods and waits for them to stop. Meanwhile two schedulers go on placing small gangs that
  need no GPU. Run it with --trace to see their cycles and commits overlap with each other and with the wait.
cluster:
  schedulers: 2
  nodePools:
    - {name: gpu, count: 2, resources: {nvidia.com/gpu: 8}}
    - {name: cpu, count: 16, resources: {cpu: 64}}
gangs:
  - {name: batch, size: 2, lone: true, requests: {nvidia.com/gpu: 8}, priority: 10, stopTakes: 1s}
  - {name: urgent, at: 1s, size: 2, requests: {nvidia.com/gpu: 8}, priority: 100}
  - {name: etl, at: 1200ms, count: 6, size: 4, requests: {cpu: 2}}
  - {name: eval, at: 1200ms, count: 24, every: 4ms, size: 4, requests: {cpu: 1}}
expect:
  - {pods: batch-*, total: 0}
  - {pods: urgent-*, running: 2}
  - {pods: "*", waiting: 0}
