---
# Ansible's types bool, int and dict reject an empty string, so such options are raw. The role validates them itself.
argument_specs:
  main:
    short_description: Apply a MIG layout, and keep it across reboots
    description:
      - >-
        Applies the layout as M(gpufleet.nvidia.mig) does, while the services that monitor the GPUs are stopped. It also
        installs a systemd unit that restores the layout at boot.
      - The role needs root, and skips a host that has no GPU.
      - The result is left in C(mig_result), whose C(summary) lists the steps.
      - An empty value, such as an unanswered survey question, counts as unset.
    author: gpufleet.nvidia maintainers
    examples: |
      - name: Split each GPU into seven
        ansible.builtin.import_role:
          name: gpufleet.nvidia.mig
        become: true
        vars:
          mig_config: all-1g.10gb
    options:
      mig_config:
        description: >-
          The name of a layout, such as V(all-1g.10gb), or a list of entries in mig-parted's format. It is required
          unless O(mig_state=absent).
        type: raw
      mig_state:
        description: V(absent) stops restoring the layout at boot, and leaves the GPUs unchanged.
        type: str
        choices: [present, absent, ""]
        default: present
      mig_allow_disruption:
        description: >-
          Allow killing the processes on a GPU whose layout changes. It defaults to C(hosts_allow_disruption), or else
          V(false).
        type: raw
      mig_allow_reboot:
        description: >-
          Allow a reboot if a change of the MIG mode needs one. It defaults to C(hosts_allow_reboot), or else V(false).
        type: raw
