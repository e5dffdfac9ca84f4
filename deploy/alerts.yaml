# Example alert rules for Prometheus, for a scrape job named `workmesh`. docs/metrics.md describes the metrics.
# Every node reports the same figures about queues, so those are combined with `max`, and never with `sum`.
groups:
  - name: workmesh
    rules:
      - alert: WorkmeshNodeDown
        expr: up{job="workmesh"} == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} does not answer scrapes" }

      - alert: WorkmeshDatabaseAway
        expr: workmesh_database_up == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} cannot reach PostgreSQL" }

      - alert: WorkmeshQueueHasNoWorkers
        expr: |
          max by (queue) (workmesh_jobs{state="ready"}) > 0
            unless max by (queue) (workmesh_jobs{state="running"})
              > (sum by (queue) (workmesh_queue_buffered_jobs) or 0 * max by (queue) (workmesh_jobs))
            unless max by (queue) (workmesh_queue_workers) > 0
            unless max by (queue) (workmesh_queue_paused) > 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.queue }} has {{ $value }} ready jobs and no workers" }

      # A campaign keeps its queues stocked ahead of demand, so leave those out here with `queue!~"..."`.
      - alert: WorkmeshQueueFallsBehind
        expr: |
          max by (queue) (workmesh_queue_oldest_ready_seconds) > 900
            unless max by (queue) (workmesh_queue_paused) > 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "A job in {{ $labels.queue }} has been ready for {{ $value | humanizeDuration }}" }

      - alert: WorkmeshJobsFail
        expr: |
          max by (queue) (rate(workmesh_attempts_ended_total{next="failed"}[10m]))
            / sum by (queue) (max by (queue, next) (rate(workmesh_attempts_ended_total{next=~"completed|failed"}[10m])))
            > 0.05
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "{{ $value | humanizePercentage }} of the jobs in {{ $labels.queue }} fail for good" }

      - alert: WorkmeshActorKeepsRestarting
        expr: increase(workmesh_actor_restarts_total[10m]) > 3
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.actor }} on {{ $labels.instance }} keeps restarting" }

      - alert: WorkmeshPoolWaits
        expr: rate(workmesh_pool_wait_seconds_total[5m]) > 1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "On {{ $labels.instance }}, {{ $value | humanize }} requests wait for a connection" }

      - alert: WorkmeshOldTransaction
        expr: max(workmesh_database_oldest_snapshot_seconds) > 600
        labels: { severity: warning }
        annotations: { summary: "A transaction has held back vacuum for {{ $value | humanizeDuration }}" }

      - alert: WorkmeshNodeSilent
        expr: max(workmesh_nodes{state="silent"}) > 0
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "{{ $value }} nodes stopped without shutting down" }
