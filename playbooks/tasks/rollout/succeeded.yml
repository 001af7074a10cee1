---
- name: Report that the step has succeeded
  gpufleet.nvidia._host_report:
    outcome:
      status: "{{ 'reboot_required' if __rollout_needs_reboot | default(false) else 'done' }}"
  become: "{{ true if __rollout_needs_root else omit }}"
