---
# The recap and AWX should show those hosts as failed that are to blame. The first of them tells the whole cause.
- name: Report the failure
  ansible.builtin.fail:
    msg: "{{ __rollout.failure if inventory_hostname == __rollout_blamed[0] else __rollout.failed_hosts[inventory_hostname].reasons | join(' ') }}"
  vars:
    __rollout_blamed: "{{ ansible_play_hosts | select('in', __rollout.failed_hosts) | list or ansible_play_hosts[:1] }}"
  any_errors_fatal: true
  when: inventory_hostname in __rollout_blamed
