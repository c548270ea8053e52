# promtool test rules alerts.test.yml. Samples are a minute apart; an entry with no exp_alerts expects none.
rule_files: [alerts.yml]

tests:
  - name: rounds stop after 10 minutes
    interval: 1m
    input_series:
      - {series: 'hedgerow_progress_timestamp_seconds{instance="server"}', values: 0+60x10 600x30}
      - {series: 'hedgerow_deadline_seconds{instance="server"}', values: 300x40}
    alert_rule_test:
      - {alertname: HedgerowRoundsStalled, eval_time: 9m}
      - {alertname: HedgerowRoundsStalled, eval_time: 21m}
      - alertname: HedgerowRoundsStalled
        eval_time: 24m
        exp_alerts:
          - exp_labels: {severity: critical, instance: server}
            exp_annotations:
              summary: "The model on server has not changed for two deadlines. Its log says why."

  - name: a quorum is lost briefly, and then for good
    interval: 1m
    input_series:
      - {series: 'hedgerow_connected_nodes{instance="server"}', values: 5 2 3x5 2x10}
      - {series: 'hedgerow_quorum_nodes{instance="server"}', values: 3x20}
    alert_rule_test:
      - {alertname: HedgerowNoQuorum, eval_time: 1m}
      - {alertname: HedgerowNoQuorum, eval_time: 7m}
      - alertname: HedgerowNoQuorum
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, instance: server}
            exp_annotations:
              summary: "server has 2 nodes, which is too few to train."

  - name: one node is always rejected, and another now and then
    interval: 1m
    input_series:
      - {series: 'hedgerow_node_rejection_streak{instance="server", node="node-0"}', values: 0+1x12}
      - {series: 'hedgerow_node_rejection_streak{instance="server", node="node-1"}', values: 0+1x3 0+1x8}
    alert_rule_test:
      - {alertname: HedgerowNodeRejected, eval_time: 9m}
      - alertname: HedgerowNodeRejected
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: server, node: node-0}
            exp_annotations:
              summary: "server has rejected the last 10 replies of node-0."

  - name: accuracy wavers, and then falls
    interval: 1m
    input_series:
      - {series: 'hedgerow_accuracy_ratio{instance="server"}', values: 0.9x4 0.85x9 0.6x15}
      - {series: 'hedgerow_round{instance="server"}', values: 1+1x30}
    alert_rule_test:
      - {alertname: HedgerowAccuracyFalling, eval_time: 14m}
      - {alertname: HedgerowAccuracyFalling, eval_time: 18m}
      - alertname: HedgerowAccuracyFalling
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, instance: server}
            exp_annotations:
              summary: "Accuracy on server is over 10 points below the last hour's best."

  - name: a new run starts from a low accuracy
    interval: 1m
    input_series:
      - {series: 'hedgerow_accuracy_ratio{instance="server"}', values: 0.9x14 0.6x15}
      - {series: 'hedgerow_round{instance="server"}', values: 100+1x14 1+1x15}
    alert_rule_test:
      - {alertname: HedgerowAccuracyFalling, eval_time: 21m}

  - name: one node reboots, and another stays away
    interval: 1m
    input_series:
      - {series: 'hedgerow_node_connected{instance="server", node="node-0"}', values: 1 0 0 1x10}
      - {series: 'hedgerow_node_connected{instance="server", node="node-1"}', values: 1 0x12}
    alert_rule_test:
      - {alertname: HedgerowNodeDown, eval_time: 2m}
      - alertname: HedgerowNodeDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: server, node: node-1}
            exp_annotations:
              summary: "server has lost node-1. Run `hedgerow doctor KIT` there."

  - name: the server goes, and so does another job's target
    interval: 1m
    input_series:
      - {series: 'up{job="hedgerow", instance="server"}', values: 1 1 0x8}
      - {series: 'up{job="other", instance="other"}', values: 0x10}
    alert_rule_test:
      - {alertname: HedgerowTargetDown, eval_time: 3m}
      - alertname: HedgerowTargetDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: hedgerow, instance: server}
            exp_annotations:
              summary: "server serves no metrics: it is down, or its run is finished."

  - name: a hot device that is seen twice gives one alert
    interval: 1m
    input_series:
      - {series: 'hedgerow_device_temperature_celsius{instance="server", node="node-0"}', values: 70 82x10}
      - {series: 'hedgerow_device_temperature_celsius{instance="node-0", node="node-0"}', values: 70 82x10}
      - {series: 'hedgerow_device_temperature_celsius{instance="server", node="node-1"}', values: 75x11}
    alert_rule_test:
      - {alertname: HedgerowDeviceHot, eval_time: 4m}
      - alertname: HedgerowDeviceHot
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, node: node-0}
            exp_annotations:
              summary: "node-0 is at 82 °C. Cool it, or lower `threads`."
