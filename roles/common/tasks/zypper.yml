---
# ansible-core has no module for zypper.
- name: Change the packages
  vars:
    __common_zypper: [zypper, --non-interactive, install, --auto-agree-with-licenses, --no-recommends, --oldpackage, --force-resolution, --]
  block:
    - name: Install and remove the packages with zypper
      gpufleet.nvidia._package_manager:
        module: ansible.builtin.command
        options:
          argv: "{{ __common_zypper + __common_packages.specs + __common_packages.remove | map('regex_replace', '^', '!') }}"
        # These codes mean success, with a pending reboot or restart, or with another repository skipped.
        success_codes: [102, 103, 106]
      environment:
        ZYPP_CONF: "{{ __common_download.settings if __common_packages.specs else '/etc/zypp' }}/zypp.conf"
        ZYPP_LOCK_TIMEOUT: "600"
  always:
    - name: Remove the copy of zypper's settings
      ansible.builtin.file:
        path: "{{ __common_download.settings }}"
        state: absent
      when: __common_packages.specs | length > 0
