---
- name: Add the repositories
  vars:
    # The URL of a mirror can hold a password, so the plan only names the setting that has it, and no diff is shown.
    __common_url: "{{ __common_settings.get(item.mirror, '') ~ item.url }}"
    __common_mode: "{{ '0600' if '@' in __common_url else '0644' }}"
  block:
    - name: Install the repositories' keys
      ansible.builtin.copy:
        dest: "{{ item.key_path }}"
        content: "{{ item.key }}"
        mode: "0644"
      diff: false
      loop: "{{ __common_plan.repositories }}"
      loop_control: &by_name
        label: "{{ item.name }}"

    # The modules for apt's sources need gpg or python3-debian, which a minimal system lacks. zypper has none built in.
    - name: Add the repositories to apt or zypper
      ansible.builtin.template:
        src: "{{ role_path | dirname }}/common/templates/{{ __common_plan.package_manager }}-repository.j2"
        dest: "{{ item.path }}"
        mode: "{{ __common_mode }}"
      diff: false
      loop: "{{ __common_plan.repositories if __common_plan.package_manager != 'dnf' else [] }}"
      loop_control: *by_name

    - name: Add the repositories to dnf
      ansible.builtin.yum_repository:
        name: "{{ item.name }}"
        description: "{{ item.name }}"
        baseurl: "{{ __common_url }}"
        enabled: true
        gpgkey: file://{{ item.key_path }}
        gpgcheck: "{{ item.signs_packages }}"
        repo_gpgcheck: "{{ not item.signs_packages }}"
        includepkgs: "{{ item.only_package or omit }}"
        mode: "{{ __common_mode }}"
      no_log: true
      loop: "{{ __common_plan.repositories if __common_plan.package_manager == 'dnf' else [] }}"
      loop_control: *by_name

- name: Prepare the installation
  when: not __common_plan.check_mode
  block:
    - name: Have zypper trust the keys
      ansible.builtin.rpm_key:
        key: "{{ item }}"
      loop: "{{ __common_plan.trusted_keys }}"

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
