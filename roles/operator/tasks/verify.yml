---
# The unit has the type notify, so it has started only once the operator's loop runs.
- name: Record the result
  ansible.builtin.set_fact:
    operator_result: "{{ __operator_plan | gpufleet.nvidia._role_result(status=__operator_status if __operator_state == 'present' else '') }}"
  vars:
    __operator_status: >-
      gpufleet-operator.service runs as {{ __operator_host.user }}, for the context {{ __operator_host.context }}
      of {{ __operator_host.kubeconfig }}. Follow it with journalctl -fu gpufleet-operator.service.
  changed_when: __operator_plan.pending and __operator_plan.check_mode
