# Dagster's instance settings for many machines. Put this in DAGSTER_HOME on the webserver, the daemon and each worker.
telemetry:
  enabled: false

storage:
  postgres:
    postgres_url:
      env: DAGSTER_POSTGRES_URL

run_coordinator:
  module: dagster.core.run_coordinator
  class: QueuedRunCoordinator
  config:
    dequeue_interval_seconds: 1

# Celery does not report a machine that vanished, so this is what ends its run. Keep it above your longest rebuild.
run_monitoring:
  enabled: true
  max_runtime_seconds: 21600
  poll_interval_seconds: 60

sensors:
  use_threads: true
  num_workers: 5

retention:
  sensor:
    purge_after_days:
      skipped: 1
      failure: 30
      success: 30
  schedule:
    purge_after_days: 30
