rule_files: [alerts.yaml]
tests:
  - name: each alert fires for a troubled node, and none for a sound one
    interval: 1m
    input_series:
      - {series: 'up{job="migdeck", instance="bad"}', values: 0x70}
      - {series: 'migdeck_node_problem{instance="bad", code="no_gpu"}', values: 1x70}
      - {series: 'migdeck_gpu_up{instance="bad"}', values: 0x70}
      - {series: 'migdeck_gpu_last_xid_timestamp_seconds{instance="bad"}', values: 3800x70}
      - {series: 'migdeck_operations_total{instance="bad", outcome="partial"}', values: 0x50 1x19}
      - {series: 'migdeck_gpu_mode_pending{instance="bad"}', values: 1x70}
      - {series: 'migdeck_queue_oldest_wait_seconds{instance="bad"}', values: 14000+60x70}
      - {series: 'migdeck_fleet_nodes{instance="bad", state="stale"}', values: 2x70}
      - {series: 'up{job="migdeck", instance="good"}', values: 1x62 0x7}
      - {series: 'migdeck_node_problem{instance="good", code="paused"}', values: _x60 1x10}
      - {series: 'migdeck_gpu_up{instance="good"}', values: 1x59 0x10}
      - {series: 'migdeck_gpu_last_xid_timestamp_seconds{instance="good"}', values: 60x70}
      - {series: 'migdeck_operations_total{instance="good", outcome="applied"}', values: 0+1x70}
      - {series: 'migdeck_gpu_changed_outside{instance="good"}', values: 0x30 1x39}
      - {series: 'migdeck_queue_oldest_wait_seconds{instance="good"}', values: 0+60x70}
      - {series: 'migdeck_fleet_nodes{instance="good", state="stale"}', values: 0x70}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples: [{labels: '{instance="bad"}', value: 8}]
