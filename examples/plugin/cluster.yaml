scheduling:
  configuration: scheduler.yaml
nodePools:
  - {name: hot, resources: {nvidia.com/gpu: 1}, labels: {example.com/celsius: "90"}}
  - {name: warm, resources: {nvidia.com/gpu: 1}, labels: {example.com/celsius: "70"}}
  - {name: cool, resources: {nvidia.com/gpu: 1}, labels: {example.com/celsius: "40"}}
