---
- name: Store the host's progress, and report on it
  gpufleet.nvidia._host_report:
    follow_order: true
    health_checks: "{{ upgrade_health_checks | default(omit, true) }}"
  become: "{{ true if __rollout_needs_root else omit }}"
  register: __rollout_order
