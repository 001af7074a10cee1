---
- name: Look again for containers that would lose their GPUs if a package's script reloads systemd
  gpufleet.nvidia.gpu_holders:
    affected_by: daemon_reload
    if_found: fail
    consent_variable: "{{ __common_plan.consent_variable }}"
  when: not __common_plan.has_consent

# With a bare name, Ansible would prefer a file of that name beside the user's playbook.
- name: Change the packages with {{ __common_plan.package_manager }}
  ansible.builtin.include_tasks: "{{ role_path }}/../common/tasks/{{ __common_plan.package_manager }}.yml"
  vars:
    __common_packages: "{{ __common_plan.packages }}"
