---
- name: Install the packages
  when: __common_packages.specs | length > 0
  block:
    # dnf's errors quote a repository's URL with its password.
    - name: Install the packages with dnf
      ansible.builtin.dnf:
        name: "{{ __common_packages.specs }}"
        conf_file: "{{ __common_download.settings }}/dnf.conf"
        install_weak_deps: false
        allow_downgrade: true
        allowerasing: true
        use_backend: dnf4
      no_log: true
  rescue:
    - name: Fail with dnf's error
      ansible.builtin.fail:
        msg: "dnf failed: {{ __common_error | regex_replace('(?<=://)\\S*@', '********@') }}"
      vars:
        __common_error: "{{ ([ansible_failed_result.msg] + ansible_failed_result.failures | default([])) | join(' ') }}"
  always:
    - name: Remove the copy of dnf's settings
      ansible.builtin.file:
        path: "{{ __common_download.settings }}"
        state: absent

- name: Remove the old packages with dnf
  ansible.builtin.dnf:
    name: "{{ __common_packages.remove }}"
    state: absent
    disablerepo: "*"
    use_backend: dnf4
  when: __common_packages.remove | length > 0
