---
# Ansible's types bool, int and dict reject an empty string, so such options are raw. The role validates them itself.
argument_specs:
  main:
    short_description: Report whether CUDA works on the host
    description:
      - >-
        Installs a systemd unit that writes C(Ready) to C(.driver-daemons-status) only while the module, the daemons, the fabric and
        CUDA pass their checks.
      - The role needs root, and skips a host that has no GPU.
      - The result is left in C(sentinel_result), whose C(summary) lists the steps.
      - An empty value, such as an unanswered survey question, counts as unset.
    author: gpufleet.nvidia maintainers
    examples: |
      - name: Wait up to five minutes until CUDA works
        ansible.builtin.import_role:
          name: gpufleet.nvidia.sentinel
        become: true
        vars:
          sentinel_timeout: 300
    options:
      sentinel_state:
        description: V(absent) removes the unit and the status file.
        type: str
        choices: [present, absent, ""]
        default: present
      sentinel_wait:
        description: Wait until CUDA works, and fail with the cause if it does not.
        type: raw
        default: true
      sentinel_timeout:
        description: Seconds to wait for CUDA to work.
        type: raw
        default: 600
      sentinel_allow_disruption:
        description: >-
          Allow reloading systemd even if running containers would lose access to their GPUs. It defaults to
          C(hosts_allow_disruption), or else V(false).
        type: raw
