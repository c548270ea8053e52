groups:
  - name: hedgerow
    rules:
      # A round may wait one deadline for training and another for scores.
      - alert: HedgerowRoundsStalled
        expr: time() - hedgerow_progress_timestamp_seconds > 2 * hedgerow_deadline_seconds
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The model on {{ $labels.instance }} has not changed for two deadlines. Its log says why."

      - alert: HedgerowNoQuorum
        expr: hedgerow_connected_nodes < hedgerow_quorum_nodes
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} nodes, which is too few to train."

      - alert: HedgerowNodeRejected
        expr: hedgerow_node_rejection_streak >= 10
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has rejected the last {{ $value }} replies of {{ $labels.node }}."

      # The second line keeps a new run from being compared with the one before it.
      - alert: HedgerowAccuracyFalling
        expr: |
          max_over_time(hedgerow_accuracy_ratio[1h]) - hedgerow_accuracy_ratio > 0.1
          and hedgerow_round >= max_over_time(hedgerow_round[1h])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Accuracy on {{ $labels.instance }} is over 10 points below the last hour's best."

      - alert: HedgerowNodeDown
        expr: hedgerow_node_connected == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has lost {{ $labels.node }}. Run `hedgerow doctor KIT` there."

      - alert: HedgerowTargetDown
        expr: up{job="hedgerow"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} serves no metrics: it is down, or its run is finished."

      # A Raspberry Pi slows itself down from 80 °C.
      - alert: HedgerowDeviceHot
        expr: max by (node) (hedgerow_device_temperature_celsius) >= 80
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is at {{ $value }} °C. Cool it, or lower `threads`."
