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

  - name: one node is always set apart, and another always discounted
    interval: 1m
    input_series:
      - {series: 'hedgerow_node_apart_streak{instance="server", node="node-0"}', values: 0+1x12}
      - {series: 'hedgerow_node_discount_streak{instance="server", node="node-1"}', values: 0+1x12}
    alert_rule_test:
      - {alertname: HedgerowNodeSetApart, eval_time: 9m}
      - {alertname: HedgerowNodeDiscounted, eval_time: 9m}
      - alertname: HedgerowNodeSetApart
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: info, instance: server, node: node-0}
            exp_annotations:
              summary: "node-0 differs from the other nodes, and its last 10 replies were set apart. If you know why, vouch for it."
      - alertname: HedgerowNodeDiscounted
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: info, instance: server, node: node-1}
            exp_annotations:
              summary: "The last 10 replies of node-1 were discounted. `hedgerow status` says why."

  - name: accuracy wavers, and then falls
    interval: 1m
    input_series:
      - {series: 'hedgerow_main_score{instance="server", score="accuracy", better="higher"}', values: 0.9x4 0.85x9 0.6x15}
    alert_rule_test:
      - {alertname: HedgerowAccuracyFalling, eval_time: 14m}
      - {alertname: HedgerowAccuracyFalling, eval_time: 18m}
      - alertname: HedgerowAccuracyFalling
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, instance: server, score: accuracy, better: higher}
            exp_annotations:
              summary: "accuracy on server is over 10 points below the last hour's best."

  - name: a new run starts from a low accuracy
    interval: 1m
    input_series:
      - {series: 'hedgerow_main_score{instance="server", better="higher", run="1"}', values: 0.9x14 stale}
      - {series: 'hedgerow_main_score{instance="server", better="higher", run="2"}', values: _x15 0.6x15}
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

  - name: the server freezes, a node finishes, and another job's target goes
    interval: 1m
    input_series:
      - {series: 'hedgerow_finished{job="hedgerow", instance="server"}', values: 0 0 stale}
      - {series: 'hedgerow_finished{job="hedgerow", instance="node-0"}', values: 0 1 stale}
      - {series: 'up{job="hedgerow", instance="node-0"}', values: 1 1 0x8}
      - {series: 'up{job="hedgerow", instance="server"}', values: 1 1 0x8}
      - {series: 'up{job="other", instance="other"}', values: 0x10}
    alert_rule_test:
      - {alertname: HedgerowTargetDown, eval_time: 3m}
      - alertname: HedgerowTargetDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: hedgerow, instance: server}
            exp_annotations:
              summary: "server serves no metrics, and had not finished: it is down, frozen or cut off."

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

  - name: a finished run stays quiet for days, and a later one that dies does not
    interval: 1m
    input_series:
      - {series: 'hedgerow_finished{job="hedgerow", instance="server"}', values: 0 1 stale _x1500 0 stale}
      - {series: 'up{job="hedgerow", instance="server"}', values: 1 1 0x1500 1 0x9}
      - {series: 'hedgerow_progress_timestamp_seconds{job="hedgerow", instance="server"}', values: 0 60 stale}
      - {series: 'hedgerow_deadline_seconds{job="hedgerow", instance="server"}', values: 5 5 stale}
    alert_rule_test:
      - {alertname: HedgerowRoundsStalled, eval_time: 5m}
      - {alertname: HedgerowTargetDown, eval_time: 1500m}
      - alertname: HedgerowTargetDown
        eval_time: 1510m
        exp_alerts:
          - exp_labels: {severity: warning, job: hedgerow, instance: server}
            exp_annotations:
              summary: "server serves no metrics, and had not finished: it is down, frozen or cut off."

  - name: one server restarts without ever training, one trains between restarts, and one waits for a job
    interval: 1m
    input_series:
      - {series: 'hedgerow_start_timestamp_seconds{instance="a"}', values: 0 stale 2 stale 4 stale 6 stale 8 stale 10 stale 12}
      - {series: 'hedgerow_played_rounds_total{instance="a"}', values: 4 stale 4 stale 4 stale 4 stale 4 stale 4 stale 4}
      - {series: 'hedgerow_skipped_rounds_total{instance="a"}', values: 4 stale 4 stale 4 stale 4 stale 4 stale 4 stale 4}
      - {series: 'hedgerow_start_timestamp_seconds{instance="b"}', values: 0+1x12}
      - {series: 'hedgerow_played_rounds_total{instance="b"}', values: 4x12}
      - {series: 'hedgerow_skipped_rounds_total{instance="b"}', values: 1x12}
      - {series: 'hedgerow_start_timestamp_seconds{instance="c"}', values: 0 1 2 3x9}
      - {series: 'hedgerow_played_rounds_total{instance="c"}', values: 0x12}
      - {series: 'hedgerow_skipped_rounds_total{instance="c"}', values: 0x12}
      - {series: 'hedgerow_idle{instance="c"}', values: 1x12}
    alert_rule_test:
      - {alertname: HedgerowRestarting, eval_time: 7m}
      - alertname: HedgerowRestarting
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "a keeps restarting, and trains nothing. Its log says why."

  - name: a stall is seen across restarts, and a server without a job has none
    interval: 1m
    input_series:
      - {series: 'hedgerow_progress_timestamp_seconds{instance="a"}', values: 0 stale 0 stale 0 stale 0 stale}
      - {series: 'hedgerow_deadline_seconds{instance="a"}', values: 60 stale 60 stale 60 stale 60 stale}
      - {series: 'hedgerow_progress_timestamp_seconds{instance="b"}', values: 0x8}
      - {series: 'hedgerow_deadline_seconds{instance="b"}', values: 60x8}
      - {series: 'hedgerow_connected_nodes{instance="b"}', values: 0x8}
      - {series: 'hedgerow_quorum_nodes{instance="b"}', values: 3x8}
      - {series: 'hedgerow_idle{instance="b"}', values: 1x8}
      - {series: 'hedgerow_node_absence_streak{instance="b", node="node-0"}', values: 5x8}
      - {series: 'hedgerow_node_rejection_streak{instance="b", node="node-1"}', values: 20x8}
    alert_rule_test:
      - {alertname: HedgerowNodeTooSlow, eval_time: 7m}
      - {alertname: HedgerowNodeRejected, eval_time: 7m}
      - {alertname: HedgerowNoQuorum, eval_time: 7m}
      - alertname: HedgerowRoundsStalled
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "The model on a has not changed for two deadlines. Its log says why."

  - name: one node misses every deadline, and another now and then
    interval: 1m
    input_series:
      - {series: 'hedgerow_node_absence_streak{instance="server", node="node-0"}', values: 0+1x4}
      - {series: 'hedgerow_node_absence_streak{instance="server", node="node-1"}', values: 1 2 0 1 2}
    alert_rule_test:
      - {alertname: HedgerowNodeTooSlow, eval_time: 2m}
      - alertname: HedgerowNodeTooSlow
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: server, node: node-0}
            exp_annotations:
              summary: "node-0 has missed its last 4 rounds. Its log says if it is too slow."

  - name: an error rises, and so does a score that should
    interval: 1m
    input_series:
      - {series: 'hedgerow_main_score{instance="a", score="rmse", better="lower"}', values: 2x4 2.5x4 4x9}
      - {series: 'hedgerow_main_score{instance="b", score="auc", better="higher"}', values: 0.5x4 0.9x14}
    alert_rule_test:
      - {alertname: HedgerowErrorRising, eval_time: 12m}
      - alertname: HedgerowErrorRising
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, score: rmse, better: lower}
            exp_annotations:
              summary: "rmse on a is over 1.5 times the last hour's best."

  - name: certificates have 20 days left, and 40
    interval: 1m
    input_series:
      - {series: 'hedgerow_certificate_expiry_timestamp_seconds{instance="server", node="node-0"}', values: 1728000x2}
      - {series: 'hedgerow_certificate_expiry_timestamp_seconds{instance="node-0", node="node-0"}', values: 1728000x2}
      - {series: 'hedgerow_certificate_expiry_timestamp_seconds{instance="server", node="node-1"}', values: 3456000x2}
    alert_rule_test:
      - alertname: HedgerowCertificateExpiring
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, node: node-0}
            exp_annotations:
              summary: "The certificate of node-0 expires in 20 days. Renew it."

  - name: a node declines a job, which later fails
    interval: 1m
    input_series:
      - {series: 'hedgerow_node_declined{instance="server", node="node-0"}', values: 1x80}
      - {series: 'hedgerow_node_connected{instance="server", node="node-0"}', values: 0x9 1x70}
      - {series: 'hedgerow_idle{instance="server"}', values: 0x9 1x70}
      - {series: 'hedgerow_job_failure_timestamp_seconds{instance="server", id="7"}', values: _x10 600x70}
    alert_rule_test:
      - {alertname: HedgerowNodeDown, eval_time: 8m}
      - alertname: HedgerowNodeDeclined
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, instance: server, node: node-0}
            exp_annotations:
              summary: "node-0 declined the running job. `hedgerow status` says why."
      - {alertname: HedgerowNodeDeclined, eval_time: 12m}
      - alertname: HedgerowJobFailed
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: server, id: "7"}
            exp_annotations:
              summary: "Job 7 failed on server. `hedgerow status` says why."
      - {alertname: HedgerowJobFailed, eval_time: 75m}
