rule_files: [../../../deploy/alerts.yaml]

tests:
  - name: of three queues with work, only the one that is neither served nor paused alerts, once for both nodes
    interval: 1m
    input_series:
      - { series: 'workmesh_jobs{instance="a", queue="stuck", state="ready"}', values: 5x20 }
      - { series: 'workmesh_jobs{instance="b", queue="stuck", state="ready"}', values: 5x20 }
      - { series: 'workmesh_jobs{instance="a", queue="stuck", state="running"}', values: 7x20 }
      - { series: 'workmesh_queue_buffered_jobs{instance="a", queue="stuck"}', values: 7x20 }
      - { series: 'workmesh_jobs{instance="a", queue="served", state="ready"}', values: 5x20 }
      - { series: 'workmesh_jobs{instance="a", queue="served", state="running"}', values: 1x20 }
      - { series: 'workmesh_jobs{instance="a", queue="paused", state="ready"}', values: 5x20 }
      - { series: 'workmesh_queue_paused{instance="a", queue="paused"}', values: 1x20 }
    promql_expr_test:
      - expr: count by (alertname, queue) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="WorkmeshQueueHasNoWorkers", queue="stuck"}', value: 1 }

  - name: every other rule can fire
    interval: 1m
    input_series:
      - { series: 'up{job="workmesh", instance="b"}', values: 0x30 }
      - { series: 'workmesh_database_up{instance="a"}', values: 0x30 }
      - { series: 'workmesh_nodes{instance="a", state="silent"}', values: 1x30 }
      - { series: 'workmesh_queue_oldest_ready_seconds{instance="a", queue="slow"}', values: 1000x30 }
      - { series: 'workmesh_attempts_ended_total{instance="a", queue="bad", next="failed"}', values: 0+10x30 }
      - { series: 'workmesh_attempts_ended_total{instance="a", queue="bad", next="completed"}', values: 0+50x30 }
      - { series: 'workmesh_actor_restarts_total{instance="a", actor="reaper"}', values: 0+1x30 }
      - { series: 'workmesh_pool_wait_seconds_total{instance="a"}', values: 0+120x30 }
      - { series: 'workmesh_database_oldest_snapshot_seconds{instance="a"}', values: 900x30 }
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{ labels: "{}", value: 8 }]
