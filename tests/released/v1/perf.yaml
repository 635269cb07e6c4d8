- name: Tiny
  workloadTemplate:
    - {opcode: createNodes, count: 1}
    - {opcode: createPods, count: 2, collectMetrics: true}
  workloads:
    - name: 2Pods
