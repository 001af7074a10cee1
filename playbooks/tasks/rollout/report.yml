---
- name: Store the host's progress, and report on it
  gpufleet.nvidia._host_report:
    follow_order: true
  become: "{{ true if __rollout_needs_root else omit }}"
  register: __rollout_order
