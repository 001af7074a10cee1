---
# Settings that change often are kept outside the unit's file, because a change to that needs a reload of systemd.
- name: Write the operator's variables
  ansible.builtin.template:
    src: operator.yml.j2
    dest: /etc/gpufleet/operator.yml
    mode: "0644"
  when: "'/etc/gpufleet/operator.yml' in __operator_plan.write"

- name: Write the operator's environment, which can hold secrets
  ansible.builtin.template:
    src: operator.env.j2
    dest: /etc/gpufleet/operator.env
    mode: "0600"
  diff: false
  when: "'/etc/gpufleet/operator.env' in __operator_plan.write"

# Unlike `systemctl enable`, a link does not reload systemd, which can take the GPUs from containers.
- name: Start the operator at boot
  ansible.builtin.file:
    src: /etc/systemd/system/gpufleet-operator.service
    dest: /etc/systemd/system/multi-user.target.wants/gpufleet-operator.service
    state: link
    force: true
    follow: false
  when: __operator_plan.unit.enable

- name: Notify the handler that starts the operator
  gpufleet.nvidia._report:
    lines: ["The operator is new, has changed or does not run."]
  changed_when: true
  notify: Start the operator
  when: __operator_plan.unit.is_due and not __operator_plan.check_mode

- name: Run the handlers
  ansible.builtin.meta: flush_handlers
