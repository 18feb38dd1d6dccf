# Example Prometheus rules over the file that the `metrics_file` sensor writes. docs/operations.md says what to do.
groups:
  - name: cache-platform
    rules:
      - alert: CachePlatformSilent
        expr: time() - cache_platform_metrics_timestamp_seconds > 600 or absent(cache_platform_metrics_timestamp_seconds)
      - alert: CacheStreamUnreachable
        expr: cache_platform_stream_reachable == 0
        for: 5m
      - alert: CacheUpdaterStalled
        expr: cache_platform_overdue_events > 0
        for: 5m
      - alert: CacheWorkStuck
        expr: cache_platform_work_left == 1
        for: 1h
      - alert: CacheDeadLetters
        expr: delta(cache_platform_dead_letters[1h]) > 100
      - alert: CacheDrifted
        expr: cache_platform_completeness_ratio < 0.999
      - alert: CacheCheckFailed
        expr: cache_platform_check_passed == 0
        for: 30m
      - alert: CacheNightlyJobMissed
        expr: time() - cache_platform_last_success_timestamp_seconds{task=~"rebuild_users|fold_logs|upkeep"} > 36 * 3600
      # A job that has not succeeded in the history that is kept has no series, so the rule above cannot see it.
      - alert: CacheNightlyJobNeverRan
        expr: >-
          absent(cache_platform_last_success_timestamp_seconds{task="rebuild_users"})
          or absent(cache_platform_last_success_timestamp_seconds{task="fold_logs"})
          or absent(cache_platform_last_success_timestamp_seconds{task="upkeep"})
        for: 36h
