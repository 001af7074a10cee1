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

# A new package can have replaced an old one, and provide its name. Given that name, dnf would remove the new one.
- name: List the packages that are installed now
  ansible.builtin.command:  # noqa: command-instead-of-module
    argv: [rpm, --query, --all, --queryformat, '%{NAME}\n']
  changed_when: false
  register: __common_installed
  when: __common_packages.remove | length > 0

- name: Remove the old packages with dnf
  ansible.builtin.dnf:
    name: "{{ __common_left }}"
    state: absent
    disablerepo: "*"
    use_backend: dnf4
  vars:
    __common_left: "{{ __common_packages.remove | intersect(__common_installed.stdout_lines | default([])) }}"
  when: __common_left | length > 0
