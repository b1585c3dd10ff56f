groups:
- name: sandbar
  rules:
  - alert: SandbarHasNoLeader
    expr: absent(leader_election_master_status{job="sandbar"} == 1)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No Sandbar manager is leading, or none can be scraped.
      description: VMs keep running, but new Sandboxes do not start and conditions go stale. Read the manager's log.
  - alert: SandbarReconcileErrors
    expr: sum by (controller) (rate(controller_runtime_reconcile_errors_total{job="sandbar"}[10m])) > 0.1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The {{ $labels.controller }} controller keeps failing.
      description: The manager's log names the objects and the errors.
  - alert: SandbarSandboxesFailing
    expr: sum by (reason) (increase(sandbar_failures_total[30m])) > 5
    labels: {severity: warning}
    annotations:
      summary: More than five Sandboxes stalled with {{ $labels.reason }} in half an hour.
      description: kubectl get sandboxes -A shows each one's step and message.
  - alert: SandbarAgentsUnreachable
    expr: sum(rate(sandbar_poll_errors_total[10m])) > 0 and sum(sandbar_sandboxes{phase="WaitingForAgent"}) > 0 unless sum(sandbar_sandboxes{phase=~"Ready|Bootstrapping"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: VMs run, but no agent answers the manager.
      description: Check that the manager's pods can reach port 7476 of VM pods, or set guestDialer to portforward.
  - alert: SandbarPoolEmpty
    expr: max by (namespace, pool) (sandbar_pool_ready_spares) == 0 and max by (namespace, pool) (sandbar_pool_desired_spares) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The pool {{ $labels.namespace }}/{{ $labels.pool }} has no ready spare.
      description: Its Sandboxes boot cold. Read its message with kubectl get sandboxpool, or raise its replicas.
