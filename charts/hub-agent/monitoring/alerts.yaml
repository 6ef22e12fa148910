groups:
  - name: flotilla
    rules:
      - alert: FlotillaHubAgentDown
        expr: absent(flotilla_placements)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No hub agent is leading, so nothing is scheduled or rolled out.
          description: Members keep and repair what they have. Look at the hub agent's Pods and logs.
      - alert: FlotillaMemberSilent
        expr: flotilla_members{state="silent"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} member clusters have stopped sending heartbeats."
          description: A silent member can hold up rollouts. Run kubectl get memberclusters.
      - alert: FlotillaPlacementFailed
        expr: flotilla_placements{state="failed"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} placements cannot be rendered or applied on some cluster."
          description: Run kubectl fleet status.
      - alert: FlotillaPlacementBlocked
        expr: flotilla_placements{state="blocked"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} placements are invalid, denied or held, and change nothing."
          description: Run kubectl fleet status.
      - alert: FlotillaEditWar
        expr: flotilla_edit_wars > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Something on a member keeps changing {{ $value }} placed objects."
          description: kubectl fleet status names the other field manager. Stop it, or cede the fields with ignoreFields.
      - alert: FlotillaDrift
        expr: flotilla_objects{finding="drifted"} > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} placed objects were changed on members, and left so."
          description: Run kubectl fleet diff.
      - alert: FlotillaHubAgentErrors
        expr: sum(rate(scheduling_cycle_duration_milliseconds_count{is_failed="true"}[10m])) > 0.01
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Passes over placements keep failing.
          description: Look at the hub agent's log.
