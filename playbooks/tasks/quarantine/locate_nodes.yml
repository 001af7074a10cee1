---
- name: Look for the nodes in Slurm and in Kubernetes
  gpufleet.nvidia._locate_nodes:
    kubeconfig: "{{ hostvars.localhost.operands_kubeconfig | default(operands_kubeconfig, true) | default(omit, true) }}"
    context: "{{ hostvars.localhost.operands_context | default(operands_context, true) | default(omit, true) }}"
    names: "{{ __quarantine_run.nodes }}"
    purpose: "{{ __quarantine_run.state }}"
    scheduler: "{{ hostvars.localhost.upgrade_scheduler | default('auto', true) }}"
    is_final: "{{ __quarantine_is_final | default(false) }}"
  run_once: true  # noqa: run-once[task]
  register: __quarantine_places
