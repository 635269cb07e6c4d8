# Every top-level key. profiles.yaml has the extension points and the built-in plugins.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {qps: 50}
leaderElection: {leaderElect: false}
parallelism: 16
percentageOfNodesToScore: 50
podInitialBackoffSeconds: 1
podMaxBackoffSeconds: 10
enableProfiling: false
enableContentionProfiling: false
delayCacheUntilActive: false
extenders: []
profiles:
  - schedulerName: default-scheduler
    percentageOfNodesToScore: 100
    pluginConfig:
      - name: NodeResourcesFit
        args:
          scoringStrategy:
            type: MostAllocated
            resources: [{name: nvidia.com/gpu, weight: 5}, {name: cpu, weight: 1}]
