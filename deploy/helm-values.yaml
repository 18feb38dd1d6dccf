# Values for Dagster's own Helm chart. The Secret `cache-platform` holds the settings and those of cluster.env.
# Each run gets a pod. Celery's workers, if you want them, are a Deployment of the same image: see docs/operations.md.
telemetry:
  enabled: false

dagster-user-deployments:
  enabled: true
  deployments:
    - name: cache-platform
      image:
        repository: registry.example/cache-platform
        tag: "0.1.14"
        pullPolicy: IfNotPresent
      codeServerArgs: ["-m", "cache_platform.definitions"]
      port: 3030
      envSecrets:
        - name: cache-platform
      # For the Prometheus file. The node's folder must be the one that node_exporter reads, and writable by user 1000.
      volumes:
        - name: metrics
          hostPath: { path: /var/lib/node_exporter, type: DirectoryOrCreate }
      volumeMounts:
        - { name: metrics, mountPath: /var/lib/node_exporter }

runLauncher:
  type: K8sRunLauncher
  config:
    k8sRunLauncher:
      resources:
        requests: { cpu: "2", memory: 2Gi }
        limits: { memory: 3Gi }

dagsterDaemon:
  runCoordinator:
    enabled: true
    type: QueuedRunCoordinator
    config:
      queuedRunCoordinator:
        dequeueIntervalSeconds: 1
  runMonitoring:
    enabled: true
    maxRuntimeSeconds: 21600 # as in dagster.yaml, which the chart does not use
  sensors:
    useThreads: true
    numWorkers: 5

retention:
  enabled: true
  sensor:
    purgeAfterDays: { skipped: 1, failure: 30, success: 30, started: 30 }
  schedule:
    purgeAfterDays: 30

# The UI has no login of its own.
ingress:
  enabled: false
