---
# Only the hosts of the batch go through its rounds. Otherwise each round would cost a process for every host of the fleet.
- name: Choose the hosts for the next rounds
  ansible.builtin.include_tasks: "{{ __playbook_tasks }}/rollout/{{ __rollout_next }}.yml"
  vars:
    __rollout_next: "{{ 'outcome' if __rollout.is_finished else 'round' if inventory_hostname in __rollout.batch else 'idle' }}"
