---
- name: Remove the runtime nvidia from the container runtimes
  gpufleet.nvidia.container_runtime:
    names: "{{ __container_toolkit_settings.runtimes }}"
    state: absent
    restart_timeout: "{{ __container_toolkit_settings.timeout }}"
    allow_disruption: "{{ __container_toolkit_plan.has_consent }}"
    consent_variable: container_toolkit_allow_disruption
  when: __container_toolkit_plan.configure_runtimes

- name: Remove the unit, the CDI spec and the repository
  ansible.builtin.import_tasks: ../../common/tasks/remove.yml

- name: Remove the toolkit's packages
  ansible.builtin.include_tasks: ../../common/tasks/packages.yml
  when: __container_toolkit_plan.packages | length > 0

- name: Report the result
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/report.yml"
