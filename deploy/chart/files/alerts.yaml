groups:
  - name: usher
    rules:
      - alert: UsherDown
        expr: absent(usher_ready{job="usher"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica of usher is ready. Writes that fail-closed policies match are failing.
      - alert: UsherGlassBroken
        expr: max(usher_break_glass{job="usher"}) > 0
        labels: {severity: critical}
        annotations:
          summary: The break-glass switch is on, so some or all policies only audit.
      - alert: UsherRefusingCalls
        expr: sum by (cause) (rate(usher_refused_requests_total{job="usher"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Calls to usher end without a verdict: {{ $labels.cause }}."
      - alert: UsherRegistrationBehind
        expr: max(usher_registration_behind{job="usher"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The API server does not send usher all that its policies match. The leader's log says why.
      - alert: UsherRegistrationFailing
        expr: max(usher_registration_failing{job="usher"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The API server refuses usher's registration or a part of it. The RegistrationFailed Events say why.
      - alert: UsherNoLeader
        expr: max(usher_leader{job="usher"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No replica leads, so registration, certificates and status are not kept.
      - alert: UsherCertificateExpiring
        expr: min(usher_certificate_expiry_timestamp_seconds{job="usher"}) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The serving certificate ends in {{ $value | humanizeDuration }} and has not been replaced.
      - alert: UsherBrokenPolicy
        expr: max by (dialect) (usher_policies{job="usher", state="broken"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.dialect }} policy has a mistake. What it matches follows its failure policy.
      - alert: UsherStalePolicies
        expr: max(usher_stale_sources{job="usher"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A watch or a file cannot be read, so older policies are in force.
      - alert: UsherGenerationFailing
        expr: max(usher_generate_requests{job="usher", state="Failed"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Objects cannot be generated or changed. The failed GenerateRequests say why.
      - alert: UsherPolicyDefinitionDeleted
        expr: sum(increase(usher_spared_objects_total{job="usher"}[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: Policies have gone with their CustomResourceDefinition. What they generated is no longer kept.
      - alert: UsherReportsIncomplete
        expr: >-
          max(usher_unscanned_resources{job="usher"}) > 0
            or sum(increase(usher_refused_reports_total{job="usher"}[2h])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some objects have no report, for want of a right or of room.
      - alert: UsherCleanupFailing
        expr: >-
          sum(increase(usher_cleanup_objects_total{job="usher", result="failed"}[1h])) > 0
            or sum(increase(usher_cleanup_runs_total{job="usher", result="incomplete"}[15m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Objects that are to be deleted stay. The log has the cause.
      - alert: UsherExceptionEndsSoon
        expr: >-
          max by (namespace, name) (usher_exception_expiry_timestamp_seconds{job="usher"}) - time() > 0 < 3 * 86400
        labels: {severity: info}
        annotations:
          summary: "The PolicyException {{ $labels.namespace }}/{{ $labels.name }} ends within three days."
      - alert: UsherDroppingDecisions
        expr: sum by (cause) (rate(usher_dropped_decisions_total{job="usher"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The decision log loses lines: {{ $labels.cause }}."
      - alert: UsherSlow
        expr: >-
          histogram_quantile(0.99,
            sum by (le) (rate(usher_admission_duration_seconds_bucket{job="usher"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One answer in a hundred takes over a second.
