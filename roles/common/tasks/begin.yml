---
- name: Record the work that a killed run would leave undone
  gpufleet.nvidia.pending_work:
    names: "{{ __common_plan.markers }}"
  when: __common_plan.markers | length > 0 and not __common_plan.check_mode

- name: Create the missing directories
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0755"
  loop: "{{ __common_plan.directories }}"
