---
# A host that does not answer is no failure. One that is known to be a node of Kubernetes is not contacted.
- name: Find the host's scheduler, and what Slurm knows  # noqa: ignore-errors
  gpufleet.nvidia._host_report:
    scheduler: "{{ __quarantine_scheduler }}"
    node_name: "{{ __upgrade_node_name }}"
    peers: "{{ __quarantine_peers }}"
    locate:
      is_reachable: "{{ __quarantine_scheduler != 'kubernetes' }}"
      driver_version: "{{ driver_version | default('', true) }}"
  vars:
    __quarantine_scheduler: "{{ upgrade_scheduler | default('kubernetes' if gpufleet_node is defined else 'auto', true) }}"
  become: true
  # A sick host can hang.
  timeout: 60
  ignore_errors: true
