apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: default-scheduler
    plugins:
      multiPoint:
        enabled:
          - {name: "cool_nodes.py:CoolNodes", weight: 5}
    pluginConfig:
      - name: CoolNodes
        args: {maxCelsius: 75}
