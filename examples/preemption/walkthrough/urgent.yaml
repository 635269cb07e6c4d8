# A gang that needs two whole nodes. It outranks batch and notebook, but not serving.
apiVersion: scheduling.k8s.io/v1beta1
kind: PodGroup
metadata: {name: urgent}
spec:
  schedulingPolicy: {gang: {minCount: 2}}
---
apiVersion: v1
kind: Pod
metadata: {name: urgent-0}
spec:
  priority: 100
  schedulingGroup: {podGroupName: urgent}
  containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: urgent-1}
spec:
  priority: 100
  schedulingGroup: {podGroupName: urgent}
  containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
