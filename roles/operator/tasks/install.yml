---
- name: Prepare the changes
  ansible.builtin.import_tasks: "{{ role_path }}/../common/tasks/begin.yml"
  vars:
    __common_plan: "{{ __operator_plan }}"

- name: Write the operator's unit
  ansible.builtin.template:
    src: gpufleet-operator.service.j2
    dest: /etc/systemd/system/gpufleet-operator.service
    mode: "0644"
  when: "'/etc/systemd/system/gpufleet-operator.service' in __operator_plan.write"
