---
- name: Refuse a quarantine setting with which the unit could not start
  gpufleet.nvidia._report:
    failure: >-
      operator_quarantine must be true or false, and operator_quarantine_limit a whole number or a percentage up to 100%.
      Nothing was changed.
  when: >-
    __operator_settings.quarantine | default(false) | string | lower not in ['true', 'false', 'yes', 'no', 'on', 'off', '1', '0']
    or __operator_settings.quarantine_limit | default(0) | string is not match('([0-9]{1,9}|(100|[0-9]{1,2})%)$')

- name: Check that the host can run the operator
  gpufleet.nvidia._operator_host_info:
    user: "{{ __operator_unit.user }}"
    python: "{{ __operator_unit.python }}"
    collections_path: "{{ __operator_unit.collections_path }}"
    kubeconfig: "{{ __operator_unit.kubeconfig }}"
    context: "{{ __operator_unit.context }}"
    environment: "{{ __operator_unit.environment }}"
  register: __operator_host
  when: __operator_state == 'present'

- name: Plan the unit
  gpufleet.nvidia._operator_plan_info:
    state: "{{ __operator_state }}"
    allow_disruption: "{{ __operator_unit.allow_disruption }}"
    checksums: "{{ __operator_checksums if __operator_state == 'present' else {} }}"
  vars:
    __operator_checksums:
      /etc/systemd/system/gpufleet-operator.service: "{{ lookup('template', 'gpufleet-operator.service.j2') | checksum }}"
      /etc/gpufleet/operator.yml: "{{ lookup('template', 'operator.yml.j2') | checksum }}"
      /etc/gpufleet/operator.env: "{{ lookup('template', 'operator.env.j2') | checksum }}"
  register: __operator_plan
