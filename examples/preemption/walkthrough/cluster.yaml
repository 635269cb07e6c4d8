# Three nodes of 8 GPUs, for the walk in docs/preemption.md.
nodePools: [{name: gpu, count: 3, resources: {nvidia.com/gpu: 8}}]
