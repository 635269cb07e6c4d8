# Fills the cluster with one pod for each node, at three different priorities.
---
apiVersion: v1
kind: Pod
metadata: {name: batch, annotations: {muster/stop-takes: 20s}}
spec:
  priority: 10
  containers: [{name: main, image: worker, resources: {limits: {nvidia.com/gpu: 8}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: notebook, annotations: {muster/stop-takes: 20s}}
spec:
  priority: 20
  containers: [{name: main, image: worker, resources: {limits: {nvidia.com/gpu: 8}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: serving, annotations: {muster/stop-takes: 20s}}
spec:
  priority: 1000
  containers: [{name: main, image: worker, resources: {limits: {nvidia.com/gpu: 8}}}]
