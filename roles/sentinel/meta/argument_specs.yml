---
argument_specs:
  main:
    short_description: Say whether CUDA works, and keep that true
    description:
      - >-
        Installs a unit that writes C(Ready) to C(.driver-daemons-status) only while the module, the daemons, the fabric and
        CUDA check out.
      - It needs root, and passes over a host without a GPU. The outcome is left in C(sentinel_result).
    author: gpufleet.nvidia maintainers
    options:
      sentinel_state:
        description: V(absent) removes the unit and the file.
        type: str
        choices: [present, absent]
        default: present
      sentinel_wait:
        description: Fail, with the cause, unless CUDA comes to work.
        type: bool
        default: true
      sentinel_timeout:
        description: Seconds to wait for that.
        type: int
        default: 600
      sentinel_allow_disruption:
        description: >-
          Consent to reload systemd where that takes GPUs from containers. If left out, it is C(hosts_allow_disruption), or
          else V(false).
        type: bool
