# A small GPU cluster. Every key is optional; docs/cluster-config.md lists them all.

nodePools:
  # 16 machines of 8 GPUs. Each zone holds one block of two racks, and a rack holds four machines.
  - name: gpu
    count: 16
    resources:
      cpu: 96
      memory: 1Ti
      nvidia.com/gpu: 8
    zones: [zone-a, zone-b]  # label topology.kubernetes.io/zone
    nodesPerRack: 4          # label cortex/topology-rack
    racksPerBlock: 2         # label cortex/topology-block
    # labels: {nvidia.com/gpu.product: H100}
    # taints: [{key: nvidia.com/gpu, effect: NoSchedule}]

  # Machines for launchers and data loaders.
  - name: cpu
    count: 4
    resources:
      cpu: 32
      memory: 256Gi
    zones: [zone-a, zone-b]
    nodesPerRack: 2

# Processes that host the simulated kubelets. With 0, pods are bound but never run.
nodeAgents: 2

# Scheduler processes, which share one queue. With 0, bring your own scheduler.
schedulers: 1

# Node labels that describe the network, widest first.
topology:
  levels:
    - topology.kubernetes.io/zone
    - cortex/topology-block
    - cortex/topology-rack

# All gates are on unless set here.
featureGates:
  WorkloadSchedulingCycle: true  # off: members are placed one at a time and wait, as in Kubernetes 1.35
  AtomicGangBind: true           # off: pods are bound one by one, with rollback

queue:
  order: priority  # or largest-first, or fifo

apiServer:
  port: 0  # of the HTTPS address in the kubeconfig; 0 picks a free one
