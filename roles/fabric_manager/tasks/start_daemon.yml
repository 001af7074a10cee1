---
# Even a first start of Fabric Manager is disruptive, because on an A100 it trains the links again.
- name: Look again for jobs that need {{ __common_unit.name }}
  gpufleet.nvidia.gpu_holders:
    affected_by: restart
    if_found: fail
    consent_variable: fabric_manager_allow_disruption
  when:
    - __common_unit.start and not __fabric_manager_plan.has_consent
    - __common_unit.is_running or __common_unit.name == 'nvidia-fabricmanager.service'

# The stop is separate and blocks, so that the old process is never mistaken for the new one.
- name: Stop {{ __common_unit.name }}
  ansible.builtin.systemd_service:
    name: "{{ __common_unit.name }}"
    state: stopped
  when: __common_unit.start and __common_unit.is_running

# Starting can take minutes. The role waits in verify.yml instead, which can explain a failure.
- name: Start the daemon without waiting for it
  ansible.builtin.import_tasks: ../../common/tasks/start_unit.yml
  vars:
    __common_plan: "{{ __fabric_manager_plan }}"
    __common_no_block: true
