---
- name: Add the repositories
  ansible.builtin.include_tasks: "{{ role_path }}/../common/tasks/{{ __common_plan.package_manager }}_repositories.yml"
  vars:
    # The URL of a mirror can hold a password, so the plan only names the setting that has it, and no diff is shown.
    __common_url: "{{ __common_settings.get(item.mirror, '') ~ item.url }}"
    __common_mode: "{{ '0600' if '@' in __common_url else '0644' }}"
  when: __common_plan.repositories | length > 0 or __common_plan.trusted_keys | length > 0

# Ansible's apt module would otherwise fetch this at its first use, when the old driver has been stopped.
- name: Install python3-apt
  ansible.builtin.apt:
    name: python3-apt
    lock_timeout: 600
  when: __common_plan.packages.lacks_python_apt | default(false)

- name: Download the packages
  gpufleet.nvidia.package_download:
    install: "{{ __common_plan.packages.install }}"
    remove: "{{ __common_plan.packages.remove }}"
    prefer: "{{ __common_plan.packages.prefer }}"
    unlocked: "{{ __common_plan.packages.unlocked }}"
  register: __common_download
  when: __common_plan.packages.install | default({}) | length > 0
