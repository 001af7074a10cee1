---
# ansible-core has no module for zypper.
- name: Change the packages
  vars:
    # These codes mean success, perhaps with a pending reboot or restart, or with another repository skipped.
    __common_success: [0, 102, 103, 106]
    __common_zypper: [zypper, --non-interactive, install, --auto-agree-with-licenses, --no-recommends, --oldpackage, --force-resolution, --]
  block:
    # zypper's errors quote a token in a repository's URL.
    - name: Install and remove the packages with zypper
      ansible.builtin.command:
        argv: "{{ __common_zypper + __common_packages.specs + __common_packages.remove | map('regex_replace', '^', '!') }}"
      environment:
        ZYPP_CONF: "{{ __common_download.settings if __common_packages.specs else '/etc/zypp' }}/zypp.conf"
        ZYPP_LOCK_TIMEOUT: "600"
      register: __common_zypper_result
      changed_when: true
      failed_when: __common_zypper_result.rc not in __common_success
      no_log: true
  rescue:
    - name: Fail with zypper's error
      ansible.builtin.fail:
        msg: "zypper failed: {{ __common_error | regex_replace('(?<=://)\\S*@', '********@') }}"
      vars:
        __common_error: "{{ (ansible_failed_result.stdout_lines[-8:] + ansible_failed_result.stderr_lines) | join('\n') }}"
  always:
    - name: Remove the copy of zypper's settings
      ansible.builtin.file:
        path: "{{ __common_download.settings }}"
        state: absent
      when: __common_packages.specs | length > 0
