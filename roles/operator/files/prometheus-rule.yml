---
# What follows the line `spec:` is also a rule file for a plain Prometheus. docs/reference/metrics.md is generated from
# these rules and their `##` comments.
#
# A standby exports nothing about the fleet. So the rules look back three minutes and drop the instance's labels, and a
# change of leader neither resolves an alert nor restarts its timer. The label `cluster` is kept if your site adds it.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: gpufleet-operator
spec:
  groups:
    - name: gpufleet-operator
      rules:
        ## No operator that is scraped holds the Lease, or none is scraped.
        ## Next step: Read the operator's log, and look for it among Prometheus' targets. `kubectl -n kube-system get
        ## lease gpufleet-operator` names the leader.
        - alert: GpuFleetNoLeader
          # The first line remembers a cluster whose operator has vanished, and the second covers one never scraped.
          expr: |
            (
              max by (cluster) (max_over_time(gpufleet_operator_leader[1d]))
              or absent(max_over_time(gpufleet_operator_leader[1d]))
            )
            unless on (cluster) gpufleet_operator_leader == 1
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: No gpufleet operator leads, or none is scraped.
            description: Nothing reconciles the GPU operands, and the alerts on nodes and rollouts cannot fire.
            runbook_url: docs/reference/metrics.md#gpufleetnoleader

        ## The operator's check of the fleet keeps failing.
        ## Next step: Read its log. If a permission is missing, run the `operator` playbook again.
        - alert: GpuFleetCheckFailing
          expr: max by (cluster) (max_over_time(gpufleet_check_failed[3m])) == 1
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: The gpufleet operator cannot check the fleet.
            description: Its metrics on nodes and rollouts may be out of date. Its log has the cause.
            runbook_url: docs/reference/metrics.md#gpufleetcheckfailing

        ## A failure has halted a rollout.
        ## Next step: `kubectl get gpurollout -o wide` gives the failure. [Correct it, accept it or roll
        ## back](../upgrades.md#when-the-new-driver-fails). Pausing or aborting ends the alert.
        - alert: GpuFleetRolloutHalted
          expr: max by (cluster, pool, rollout) (max_over_time(gpufleet_rollout_phase{phase="Halted"}[3m]))
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: A failure has halted a rollout.
            description: >-
              No further node of the pool {{ $labels.pool }} starts.
              For the cause, run kubectl get gpurollout {{ $labels.rollout }} -o wide.
            runbook_url: docs/reference/metrics.md#gpufleetrollouthalted

        ## A rollout that nothing [holds](#held-or-stalled) has not moved for 2 hours, or has waited for jobs for a day.
        ## Next step: Run the doctor, which says what [blocks the drain](../drains.md#blocked-nodes). If a playbook
        ## drove the rollout and has ended, run it again.
        - alert: GpuFleetRolloutStalled
          expr: |
            max by (cluster, pool, rollout) (
              max_over_time(gpufleet_rollout_stalled_seconds[3m]) > 2 * 3600
              or max_over_time(gpufleet_rollout_held_seconds{reason="WaitingForJobs"}[3m]) > 24 * 3600
            )
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: A rollout does not move.
            description: >-
              The rollout {{ $labels.rollout }} has not moved for {{ $value | humanizeDuration }}.
              Run the doctor playbook, which names what its nodes wait for.
            runbook_url: docs/reference/metrics.md#gpufleetrolloutstalled

        ## The doctor calls a node `broken`, for another reason than `GpuFault`.
        ## Next step: Run [the doctor](../doctor.md) for the cause and the next step.
        - alert: GpuFleetNodeBroken
          # The reason is no label, since a failing node goes from one to another, and each would restart the timer.
          expr: max by (cluster, pool, node) (max_over_time(gpufleet_node_state{state="broken", reason!="GpuFault"}[3m]))
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: A GPU node is broken.
            description: >-
              The node {{ $labels.node }} cannot serve GPUs, and waiting will not help.
              Run the doctor playbook, which gives the cause and the next step.
            runbook_url: docs/reference/metrics.md#gpufleetnodebroken

        # A quarantined node has another reason. The other alerts on a node's GPUs give way to this one.
        ## A node has [a fatal GPU fault](../quarantine.md#gpu-faults) and is not quarantined, so it may still take
        ## jobs.
        ## Next step: The doctor gives NVIDIA's action. [Quarantine](../guides/sick-node.md) the node until that is
        ## done.
        - alert: GpuFleetGpuFault
          expr: |
            max by (cluster, pool, node) (max_over_time(gpufleet_node_state{reason="GpuFault"}[3m]))
            unless on (cluster, node) max_over_time(gpufleet_node_quarantined[3m])
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: A GPU has a fatal fault, and its node is not quarantined.
            description: >-
              Jobs that land on the node {{ $labels.node }} may fail.
              Run the doctor playbook, which gives NVIDIA's action and the command that quarantines it.
            runbook_url: docs/reference/metrics.md#gpufleetgpufault

        ## The device plugin or the DRA driver withholds GPUs of a node that is not broken.
        ## Next step: The doctor gives the Xid, and says whether the plugin may be restarted.
        - alert: GpuFleetGpusLost
          expr: |
            max by (cluster, pool, node) (max_over_time(gpufleet_node_gpus_lost[3m]))
            unless on (cluster, node) max_over_time(gpufleet_node_state{reason="GpuFault"}[3m])
            unless on (cluster, node) max_over_time(gpufleet_node_state{state="broken"}[3m])
            unless on (cluster, node) max_over_time(gpufleet_node_quarantined[3m])
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: A node has lost GPUs.
            description: >-
              The node {{ $labels.node }} no longer offers {{ $value }} of its GPUs.
              Run the doctor playbook, which gives NVIDIA's action for the fault.
            runbook_url: docs/reference/metrics.md#gpufleetgpuslost

        ## The operator has [quarantined](../quarantine.md#automatic-quarantine) a node.
        ## Next step: Repair and release it. Quarantining it yourself ends the alert, and frees its place in the limit.
        - alert: GpuFleetNodeQuarantined
          expr: max by (cluster, pool, node) (max_over_time(gpufleet_node_quarantined{by="operator"}[3m]))
          labels:
            severity: warning
          annotations:
            summary: The operator has quarantined a node.
            description: The node {{ $labels.node }} takes no new jobs until a person repairs and releases it.
            runbook_url: docs/reference/metrics.md#gpufleetnodequarantined

        ## The operator holds as many nodes of a pool as `operator_quarantine_limit` allows.
        ## Next step: Release those nodes, or quarantine them yourself.
        - alert: GpuFleetQuarantineAtLimit
          expr: |
            max by (cluster, pool) (
              max_over_time(gpufleet_nodes_quarantined{by="operator"}[3m])
              >= ignoring (by) (max_over_time(gpufleet_quarantine_limit[3m]) > 0)
            )
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: The operator's quarantine is at its limit.
            description: The next node of the pool {{ $labels.pool }} that has a fatal fault will stay in service.
            runbook_url: docs/reference/metrics.md#gpufleetquarantineatlimit

        ## That limit leaves nodes with a fatal fault in service.
        ## Next step: Check on one node that the fault is real. If it is, quarantine the others yourself. If not, repair
        ## the monitor and release the nodes.
        - alert: GpuFleetQuarantineOverLimit
          expr: max by (cluster, pool) (max_over_time(gpufleet_quarantine_nodes_over_limit[3m])) > 0
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: More nodes have a fatal fault than the operator may quarantine.
            description: >-
              In the pool {{ $labels.pool }}, {{ $value }} such nodes still take jobs.
              A fault on many nodes is more likely the monitor's.
            runbook_url: docs/reference/metrics.md#gpufleetquarantineoverlimit

    # dcgm-exporter has renamed its metrics and its label for the host. These records accept both spellings. They also
    # drop the labels of a GPU's current pod and MIG instance, which change while the GPU stays the same.
    - name: gpufleet-dcgm-exporter
      rules:
        ## Each GPU's temperature, by `node` and `UUID`.
        - record: gpufleet:gpu_temperature_celsius
          expr: |
            max by (cluster, node, UUID) (
              label_replace(label_replace(
                {__name__=~"DCGM_FI_DEV_GPU_TEMP|DCGM_FI_DEV_GPU_TEMP_CELSIUS"},
              "node", "$1", "Hostname", "(.+)"), "node", "$1", "hostname", "(.+)")
            )

        ## 1 for a GPU whose row remap has failed, by `node` and `UUID`.
        - record: gpufleet:gpu_row_remap_failed
          expr: |
            max by (cluster, node, UUID) (
              label_replace(label_replace(
                {__name__=~"DCGM_FI_DEV_ROW_REMAP_FAILURE|DCGM_FI_DEV_ROW_REMAP_FAILED"},
              "node", "$1", "Hostname", "(.+)"), "node", "$1", "hostname", "(.+)")
            )

        # The label `xid` comes from the gauge's value, since an older exporter has no label `err_code`.
        ## 1 for each GPU's last Xid, by `node`, `UUID` and `xid`.
        - record: gpufleet:gpu_last_xid
          expr: |
            count_values by (cluster, node, UUID) ("xid",
              label_replace(label_replace(
                {__name__=~"DCGM_FI_DEV_XID_ERRORS|DCGM_FI_DEV_XID_ERROR"} > 0,
              "node", "$1", "Hostname", "(.+)"), "node", "$1", "hostname", "(.+)")
            )

        ## The number of GPUs that dcgm-exporter reports, by `node`.
        - record: gpufleet:node_gpus_reporting
          expr: count by (cluster, node) (gpufleet:gpu_temperature_celsius{node!=""})

        ## In the last 30 minutes, dcgm-exporter began to report an Xid that calls for a reset, a reboot or a person.
        ## Next step: [Look up the Xid](../quarantine.md#xids). The alert ends by itself, but the fault does not.
        - alert: GpuFleetFatalXid
          # The gauge never clears. So an Xid counts only if the GPU was scraped half an hour ago, and did not have it.
          expr: |
            (
              max_over_time(gpufleet:gpu_last_xid{
                xid=~"46|48|54|62|64|74|78|79|95|109|110|119|120|136|140|142|143|151|155|156|158|171|172"
              }[30m])
              unless max_over_time(gpufleet:gpu_last_xid[1h] offset 30m)
            )
            and on (cluster, UUID) max_over_time(gpufleet:gpu_temperature_celsius[1h] offset 30m)
            unless on (cluster, node) max_over_time(gpufleet_node_state{reason="GpuFault"}[30m])
            unless on (cluster, node) max_over_time(gpufleet_node_quarantined[3m])
          # This gives the operator the time to see the same fault.
          for: 3m
          labels:
            severity: warning
          annotations:
            summary: A GPU has had an Xid that calls for a reset, a reboot or a person.
            description: The GPU {{ $labels.UUID }} of the node {{ $labels.node }} has had Xid {{ $labels.xid }}.
            runbook_url: docs/reference/metrics.md#gpufleetfatalxid

        ## A GPU could not remap a row of its memory.
        ## Next step: Quarantine the node, and have the vendor's field diagnostics run.
        - alert: GpuFleetRowRemapFailed
          expr: max_over_time(gpufleet:gpu_row_remap_failed[3m]) > 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: A GPU could not remap a faulty row of its memory.
            description: The GPU {{ $labels.UUID }} of the node {{ $labels.node }} may have to be replaced.
            runbook_url: docs/reference/metrics.md#gpufleetrowremapfailed

        ## dcgm-exporter reports fewer GPUs on a node than earlier in the last 6 hours.
        ## Next step: Look for the GPU with `lspci` and in `dmesg`.
        - alert: GpuFleetGpuStoppedReporting
          # A restarted device plugin forgets a GPU that has left the bus, so only the earlier count shows the loss.
          expr: |
            max_over_time(gpufleet:node_gpus_reporting[6h]) - gpufleet:node_gpus_reporting > 0
            unless on (cluster, node) max_over_time(gpufleet_node_state{reason="GpuFault"}[3m])
            unless on (cluster, node) max_over_time(gpufleet_node_quarantined[3m])
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: dcgm-exporter reports fewer GPUs on a node than it did.
            description: The node {{ $labels.node }} has {{ $value }} fewer GPUs than earlier in the last six hours.
            runbook_url: docs/reference/metrics.md#gpufleetgpustoppedreporting
