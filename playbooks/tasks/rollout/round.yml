---
# A condition would print a line for each host that has no order.
- name: Give each host its order
  ansible.builtin.include_tasks: "{{ __playbook_tasks }}/rollout/{{ __rollout.orders[inventory_hostname] | default('idle') }}.yml"

- name: Plan the next round
  ansible.builtin.import_tasks: "{{ __playbook_tasks }}/rollout/ask.yml"

- name: Go on with the same hosts
  ansible.builtin.include_tasks: "{{ __playbook_tasks }}/rollout/{{ 'round' if __rollout.keeps_batch else 'idle' }}.yml"
