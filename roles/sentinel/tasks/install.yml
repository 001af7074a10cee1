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
  when: item in __sentinel_plan.write

- name: Write the sentinel's unit
  ansible.builtin.template:
    src: gpufleet-sentinel.service.j2
    dest: /etc/systemd/system/gpufleet-sentinel.service
    mode: "0644"
  when: "'/etc/systemd/system/gpufleet-sentinel.service' in __sentinel_plan.write"
