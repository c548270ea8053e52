groups:
  - name: hedgerow
    rules:
      # Carries what a process last said past its exit, for as long as Prometheus runs.
      - record: hedgerow:finished:last
        expr: hedgerow_finished or last_over_time(hedgerow:finished:last[1d])

      # A round may wait one deadline for training and another for scores. The ranges bridge a restart.
      - alert: HedgerowRoundsStalled
        expr: |
          time() - last_over_time(hedgerow_progress_timestamp_seconds[5m])
            > 2 * last_over_time(hedgerow_deadline_seconds[5m])
          unless last_over_time(hedgerow_idle[5m]) == 1
          unless hedgerow:finished:last == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The model on {{ $labels.instance }} has not changed for two deadlines. Its log says why."

      - alert: HedgerowRestarting
        expr: |
          changes(hedgerow_start_timestamp_seconds[2h]) >= 3
          and last_over_time(hedgerow_played_rounds_total[2h]) == last_over_time(hedgerow_skipped_rounds_total[2h])
          unless (last_over_time(hedgerow_idle[2h]) == 1 and changes(hedgerow_start_timestamp_seconds[5m]) == 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting, and trains nothing. Its log says why."

      - alert: HedgerowNoQuorum
        expr: hedgerow_connected_nodes < hedgerow_quorum_nodes unless hedgerow_idle == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} nodes, which is too few to train."

      - alert: HedgerowNodeRejected
        expr: hedgerow_node_rejection_streak >= 10 unless ignoring (node) hedgerow_idle == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has rejected the last {{ $value }} replies of {{ $labels.node }}."

      - alert: HedgerowNodeSetApart
        expr: hedgerow_node_apart_streak >= 10 unless ignoring (node) hedgerow_idle == 1
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.node }} differs from the other nodes, and its last {{ $value }} replies were set apart. If you know why, vouch for it."

      - alert: HedgerowNodeDiscounted
        expr: hedgerow_node_discount_streak >= 10 unless ignoring (node) hedgerow_idle == 1
        labels: {severity: info}
        annotations:
          summary: "The last {{ $value }} replies of {{ $labels.node }} were discounted. `hedgerow status` says why."

      - alert: HedgerowNodeTooSlow
        expr: hedgerow_node_absence_streak >= 3 unless ignoring (node) hedgerow_idle == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has missed its last {{ $value }} rounds. Its log says if it is too slow."

      # Each run has its own series, so none is compared with the one before it.
      - alert: HedgerowAccuracyFalling
        expr: max_over_time(hedgerow_main_score{better="higher"}[1h]) - hedgerow_main_score > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.score }} on {{ $labels.instance }} is over 10 points below the last hour's best."

      - alert: HedgerowErrorRising
        expr: hedgerow_main_score{better="lower"} > (1.5 * min_over_time(hedgerow_main_score[1h]) > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.score }} on {{ $labels.instance }} is over 1.5 times the last hour's best."

      - alert: HedgerowJobFailed
        expr: time() - hedgerow_job_failure_timestamp_seconds < 3600
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.id }} failed on {{ $labels.instance }}. `hedgerow status` says why."

      - alert: HedgerowNodeDeclined
        expr: hedgerow_node_declined == 1 unless ignoring (node) hedgerow_idle == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} declined the running job. `hedgerow status` says why."

      - alert: HedgerowNodeDown
        expr: hedgerow_node_connected == 0 unless (hedgerow_node_declined == 1 unless ignoring (node) hedgerow_idle == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has lost {{ $labels.node }}. Run `hedgerow doctor KIT` there."

      - alert: HedgerowTargetDown
        expr: up{job="hedgerow"} == 0 unless hedgerow:finished:last == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} serves no metrics, and had not finished: it is down, frozen or cut off."

      - alert: HedgerowCertificateExpiring
        expr: (min by (node) (last_over_time(hedgerow_certificate_expiry_timestamp_seconds[5m])) - time()) / 86400 < 30
        labels: {severity: warning}
        annotations:
          summary: 'The certificate of {{ $labels.node }} expires in {{ $value | printf "%.0f" }} days. Renew it.'

      # A Raspberry Pi slows itself down from 80 °C.
      - alert: HedgerowDeviceHot
        expr: max by (node) (hedgerow_device_temperature_celsius) >= 80
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is at {{ $value }} °C. Cool it, or lower `threads`."
