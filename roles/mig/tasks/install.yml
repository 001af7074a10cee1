---
- name: Prepare the changes
  ansible.builtin.import_tasks: ../../common/tasks/begin.yml

- name: Copy the code that the unit runs
  ansible.builtin.copy:
    src: "{{ lookup('gpufleet.nvidia._agent_file', item | basename) }}"
    dest: "{{ item }}"
    mode: "0644"
  diff: false
  loop: [/usr/local/lib/gpufleet/agent.pyz, /usr/local/lib/gpufleet/pynvml.py]
  when: item in __mig_plan.write

- name: Write the unit that restores the layout
  ansible.builtin.template:
    src: gpufleet-mig.service.j2
    dest: /etc/systemd/system/gpufleet-mig.service
    mode: "0644"
  when: "'/etc/systemd/system/gpufleet-mig.service' in __mig_plan.write"
