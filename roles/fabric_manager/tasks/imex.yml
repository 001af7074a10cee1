---
- name: Unmask IMEX
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ __fabric_manager_plan.remove }}"

- name: Start IMEX at boot
  ansible.builtin.file:
    src: "{{ __fabric_manager_plan.imex.path }}"
    dest: /etc/systemd/system/multi-user.target.wants/nvidia-imex.service
    state: link
    force: true
    follow: false
  when: __fabric_manager_plan.imex.enable

# IMEX is new, has changed or does not run.
- name: Notify the handler that starts IMEX
  gpufleet.nvidia._report:
  changed_when: true
  notify: Start IMEX
