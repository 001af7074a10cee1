---
# The role checks the values itself. Their types here would refuse an empty one.
argument_specs:
  main:
    short_description: Apply a MIG layout, and keep it across reboots
    description:
      - >-
        Does what M(gpufleet.nvidia.mig) does, with the GPUs' monitors out of the way, and installs a unit that restores the
        layout at boot.
      - It needs root, and passes over a host without a GPU.
      - The outcome is left in C(mig_result), whose C(summary) lists the steps.
      - An empty value, as a survey gives for a question without an answer, counts as left out.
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
          A layout's name, as V(all-1g.10gb), or entries in mig-parted's format. Needed unless O(mig_state=absent).
        type: raw
      mig_state:
        description: V(absent) stops restoring the layout, and leaves the GPUs as they are.
        type: str
        choices: [present, absent, ""]
        default: present
      mig_allow_disruption:
        description: >-
          Consent to kill the processes on a GPU whose layout changes. If left out, it is C(hosts_allow_disruption), or else
          V(false).
        type: raw
      mig_allow_reboot:
        description: >-
          Consent to a reboot, where a new mode takes one. If left out, it is C(hosts_allow_reboot), or else V(false).
        type: raw
