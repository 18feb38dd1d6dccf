# Values for Dagster's own Helm chart, installed under the name `dagster`. Each run gets a pod. Make two Secrets first:
#   `cache-platform`, with the settings and those of cluster.env;
#   `dagster-postgresql-secret`, with the database's password under `postgresql-password`.
# Celery's workers, if you want them, are a Deployment of the same image: see docs/operations.md.
telemetry:
  enabled: false

# The chart does not read DAGSTER_POSTGRES_URL. Without this it would start a database of its own, with a known password.
generatePostgresqlPasswordSecret: false
postgresql:
  enabled: false
  postgresqlHost: postgres.example
  postgresqlUsername: dagster
  postgresqlDatabase: dagster
  postgresqlScheme: postgresql+psycopg2 # the driver that the image has; SQLAlchemy's default is another

dagster-user-deployments:
  enabled: true
  includeInstance: true # so that `cache-platform` commands run in this pod, and show in the UI
  deployments:
    - name: cache-platform
      image:
        repository: registry.example/cache-platform
        tag: "0.1.16"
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
