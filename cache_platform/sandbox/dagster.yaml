# Dagster's instance settings. `dagster dev` reads them from the checkout, or from DAGSTER_HOME if that is set.
telemetry:
  enabled: false

# An event waits for its run to start, so the queue is looked at often.
run_coordinator:
  module: dagster.core.run_coordinator
  class: QueuedRunCoordinator
  config:
    dequeue_interval_seconds: 1

# The two streams' sensors must not wait for each other.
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
