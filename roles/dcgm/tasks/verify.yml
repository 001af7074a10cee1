---
- name: Wait until the host engine lists the GPUs
  ansible.builtin.command: dcgmi discovery -l
  changed_when: false
  register: __dcgm_discovery
  until: __dcgm_discovery is succeeded
  retries: 20
  delay: 3
  when: __dcgm_plan.has_gpu and __dcgm_plan.state != 'absent' and not __dcgm_plan.check_mode

- name: Record the result
  ansible.builtin.set_fact:
    dcgm_result: "{{ __dcgm_plan | gpufleet.nvidia._role_result }}"

- name: Print the summary
  ansible.builtin.debug:
    msg: "{{ dcgm_result.summary }}"
  changed_when: dcgm_result.pending
