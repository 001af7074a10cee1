---
- name: Set Fabric Manager's options
  ansible.builtin.lineinfile:
    path: /usr/share/nvidia/nvswitch/fabricmanager.cfg
    regexp: ^[ \t]*{{ item.key }}[ \t]*=
    line: "{{ item.key }}={{ item.value }}"
    create: true
    mode: "0644"
  loop: "{{ __fabric_manager_plan.config | dict2items }}"
  loop_control:
    label: "{{ item.key }}"
