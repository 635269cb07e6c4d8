nodePools:
  - name: gpu
    count: 2
    resources: {nvidia.com/gpu: 4}
    devices: {shared: true, attributes: {model: H100}, capacity: {memory: 80Gi}}
