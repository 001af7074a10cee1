---
# The role checks the values itself. Their types here would refuse an empty one.
argument_specs:
  main:
    short_description: Say whether CUDA works, and keep that true
    description:
      - >-
        Installs a unit that writes C(Ready) to C(.driver-daemons-status) only while the module, the daemons, the fabric and
        CUDA check out.
      - It needs root, and passes over a host without a GPU.
      - The outcome is left in C(sentinel_result), whose C(summary) lists the steps.
      - An empty value, as a survey gives for a question without an answer, counts as left out.
    author: gpufleet.nvidia maintainers
    examples: |
      - name: Wait up to five minutes until CUDA works
        ansible.builtin.import_role:
          name: gpufleet.nvidia.sentinel
        become: true
        vars:
          sentinel_timeout: 300
    options:
      sentinel_state:
        description: V(absent) removes the unit and the file.
        type: str
        choices: [present, absent, ""]
        default: present
      sentinel_wait:
        description: Fail, with the cause, unless CUDA comes to work.
        type: raw
        default: true
      sentinel_timeout:
        description: Seconds to wait for CUDA to work.
        type: raw
        default: 600
      sentinel_allow_disruption:
        description: >-
          Consent to reload systemd where that takes GPUs from containers. If left out, it is C(hosts_allow_disruption), or
          else V(false).
        type: raw
