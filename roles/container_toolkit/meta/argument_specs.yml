---
# The role checks the values itself. Their types here would refuse an empty one.
argument_specs:
  main:
    short_description: Give containers the GPUs
    description:
      - >-
        Installs the NVIDIA Container Toolkit, keeps a CDI spec and the links in C(/dev/char), and adds the runtime
        C(nvidia) to each container runtime.
      - It needs root, and passes over a host without a GPU.
      - The outcome is left in C(container_toolkit_result), whose C(summary) lists the steps.
      - An empty value, as a survey gives for a question without an answer, counts as left out.
    author: gpufleet.nvidia maintainers
    examples: |
      - name: Give Docker's containers the GPUs
        ansible.builtin.import_role:
          name: gpufleet.nvidia.container_toolkit
        become: true
        vars:
          container_toolkit_runtimes: [docker]
    options:
      container_toolkit_state:
        description: V(present) keeps an installed toolkit that fits O(container_toolkit_version).
        type: str
        choices: [present, latest, absent, ""]
        default: present
      container_toolkit_version:
        description: A version, as V(1.20.0).
        type: raw
      container_toolkit_runtimes:
        description: Any of V(containerd), V(crio), V(docker), V(k3s) and V(rke2). If left out, all that the host has.
        type: raw
      container_toolkit_set_as_default:
        description: Make C(nvidia) the default runtime.
        type: raw
        default: false
      container_toolkit_repository:
        description: The URL of a mirror of the toolkit's site, which holds C(gpgkey) and C(stable). It may hold a password.
        type: str
      container_toolkit_timeout:
        description: Seconds that a runtime has to come back, before its old configuration is restored.
        type: raw
        default: 120
      container_toolkit_allow_disruption:
        description: >-
          Consent to restart a container runtime under running GPU work, or Docker under any container that this would stop.
          If left out, it is C(hosts_allow_disruption), or else V(false).
        type: raw
