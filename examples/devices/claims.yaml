apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: two-h100}
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: gpu.nvidia.com
            count: 2
            selectors:
              - cel: {expression: 'device.attributes["gpu.nvidia.com"].model == "H100"'}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: quarter}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
            capacity: {requests: {share: 250m}}
