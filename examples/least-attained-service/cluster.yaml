nodePools:
  - {name: gpu, count: 2, resources: {nvidia.com/gpu: 1}}
scheduling:
  configuration:
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    profiles:
      - plugins:
          multiPoint:
            enabled: [{name: "least_attained.py:LeastAttainedService"}]
