---
- name: Install the packages
  when: __common_packages.specs | length > 0
  block:
    - name: Install the packages with dnf
      gpufleet.nvidia._package_manager:
        module: ansible.builtin.dnf
        options:
          name: "{{ __common_packages.specs }}"
          conf_file: "{{ __common_download.settings }}/dnf.conf"
          install_weak_deps: false
          allow_downgrade: true
          allowerasing: true
  always:
    - name: Remove the copy of dnf's settings
      ansible.builtin.file:
        path: "{{ __common_download.settings }}"
        state: absent

# A new package can have replaced an old one, and provide its name. Given that name, dnf would remove the new one.
- name: List the packages that are installed now
  ansible.builtin.command:  # noqa: command-instead-of-module
    argv: [rpm, --query, --all, --queryformat, '%{NAME}\n']
  changed_when: false
  register: __common_installed
  when: __common_packages.remove | length > 0

- name: Remove the old packages with dnf
  gpufleet.nvidia._package_manager:
    module: ansible.builtin.dnf
    options:
      name: "{{ __common_left }}"
      state: absent
      disablerepo: "*"
  vars:
    __common_left: "{{ __common_packages.remove | intersect(__common_installed.stdout_lines | default([])) }}"
  when: __common_left | length > 0
