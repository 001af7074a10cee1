---
- name: Fail because the host does not answer
  gpufleet.nvidia._fail_host:
    connection_error: "{{ __rollout_connection.msg }}"
    msg: Nothing was changed. To go on without such a host, quarantine it, or leave it out with --limit.
