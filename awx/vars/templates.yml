---
# A survey has no booleans, so yes-or-no questions offer the strings "false" and "true".
# A question without an answer counts as unset.
gpufleet_awx_questions:
  operands_src:
    question_name: The values file, from the project's root
    type: text
    default: values.yaml
  operands_takeover:
    question_name: Take over from NVIDIA's GPU Operator?
    type: multiplechoice
    choices: ["false", "true"]
    default: "false"
  operands_force:
    question_name: Remove the driver even under running GPU jobs?
    type: multiplechoice
    choices: ["false", "true"]
    default: "false"
  upgrade_node_selector:
    question_name: Only the nodes with these labels, as for kubectl -l
    type: text
    default: ""
  upgrade_canary:
    question_name: Canary nodes to upgrade first, separated by commas
    type: text
    default: ""
  upgrade_rollback:
    question_name: Roll back to the previous driver if the new one fails?
    type: multiplechoice
    choices: ["false", "true"]
    default: "true"
  upgrade_state:
    question_name: Pause, resume or abort the upgrade? Resuming a halted one accepts its failures
    type: multiplechoice
    choices: [paused, running, aborted]
    default: paused
  doctor_node_selector:
    question_name: Only the nodes with these labels, as for kubectl -l
    type: text
    default: ""
  doctor_fail_if_broken:
    question_name: Fail if a node is broken or degraded?
    type: multiplechoice
    choices: ["false", "true"]
    default: "false"
  driver_version:
    question_name: The hosts' driver, as a branch or a version
    type: text
    default: ""
  hosts_allow_disruption:
    question_name: May GPU jobs on the hosts be interrupted?
    type: multiplechoice
    choices: ["false", "true"]
    default: "false"
  hosts_allow_reboot:
    question_name: May the hosts be rebooted?
    type: multiplechoice
    choices: ["false", "true"]
    default: "false"
  maintain_tasks:
    question_name: A file of tasks to run on each drained host, from the project's root
    type: text
    default: ""
  maintain_mig_config:
    question_name: A MIG layout to apply, such as all-1g.10gb
    type: text
    default: ""
  maintain_reboot:
    question_name: Reboot each host?
    type: multiplechoice
    choices: ["false", "true"]
    default: "false"
  quarantine_nodes:
    question_name: The nodes, separated by commas
    type: text
    default: ""
  quarantine_state:
    question_name: Quarantine them, or release them after their repair?
    type: multiplechoice
    choices: [quarantined, released]
    default: quarantined
  quarantine_reason:
    question_name: Why are they quarantined?
    type: text
    default: ""
  quarantine_drain:
    question_name: Evict their jobs too?
    type: multiplechoice
    choices: ["false", "true"]
    default: "false"
  operator_duration:
    question_name: Seconds to run for
    type: integer
    default: 3600
    min: 1
    max: 604800
  airgap_systems:
    question_name: The nodes' operating systems, one on each line, as ubuntu24.04 or ubuntu24.04/6.8.0-45-generic
    type: textarea
    default: ubuntu24.04

gpufleet_awx_upgrade_survey: [operands_src, upgrade_node_selector, upgrade_canary, upgrade_rollback]

# Templates with `on_hosts` get the nodes' inventory and the machine credential, if one is named.
gpufleet_awx_templates:
  - name: GPU doctor
    playbook: doctor
    on_hosts: true
    survey: [doctor_node_selector, doctor_fail_if_broken]
  - name: GPU operands
    playbook: cluster
    survey: [operands_src, operands_takeover]
  - name: GPU upgrade preview
    playbook: upgrade
    job_type: check
    survey: "{{ gpufleet_awx_upgrade_survey }}"
  - name: GPU upgrade
    playbook: upgrade
    survey: "{{ gpufleet_awx_upgrade_survey }}"
  - name: GPU upgrade state
    playbook: upgrade
    survey: [upgrade_state]
  - name: GPU hosts
    playbook: hosts
    on_hosts: true
    survey: [driver_version, hosts_allow_disruption, hosts_allow_reboot]
  - name: GPU maintenance
    playbook: maintain
    on_hosts: true
    survey: [maintain_tasks, maintain_mig_config, maintain_reboot]
  - name: GPU quarantine
    playbook: quarantine
    on_hosts: true
    survey: [quarantine_nodes, quarantine_state, quarantine_reason, quarantine_drain]
  - name: GPU operator
    playbook: operator
    survey: [operator_duration]
  - name: GPU air-gap list
    playbook: airgap
    survey: [operands_src, airgap_systems, driver_version]
  # This template only previews, unless the job type Run is chosen at launch.
  - name: GPU uninstall
    playbook: uninstall
    job_type: check
    survey: [operands_force]

gpufleet_awx_workflow:
  - identifier: preview
    unified_job_template: {name: GPU upgrade preview, type: job_template, organization: &organization {name: "{{ gpufleet_awx_organization }}"}}
    related:
      success_nodes: [{identifier: approve}]
  - identifier: approve
    unified_job_template:
      name: Upgrade the drivers as previewed?
      description: The preview's artifact gpufleet_upgrade has the plan. The upgrade takes no other node or job.
      type: workflow_approval
      # The approval expires after a day, because each job that starts meanwhile holds up its nodes.
      timeout: 86400
    related:
      success_nodes: [{identifier: upgrade}]
  - identifier: upgrade
    unified_job_template: {name: GPU upgrade, type: job_template, organization: *organization}
    related:
      success_nodes: [{identifier: doctor}]
  - identifier: doctor
    unified_job_template: {name: GPU doctor, type: job_template, organization: *organization}
