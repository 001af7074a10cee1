---
# Ansible's types bool, int and dict reject an empty string, so such options are raw. The role validates them itself.
argument_specs:
  main:
    short_description: Install the NVIDIA Container Toolkit and configure the container runtimes
    description:
      - >-
        Installs the NVIDIA Container Toolkit, maintains a CDI spec and the links in C(/dev/char), and adds the runtime
        C(nvidia) to each container runtime.
      - The role needs root, and skips a host that has no GPU.
      - The result is left in C(container_toolkit_result), whose C(summary) lists the steps.
      - An empty value, such as an unanswered survey question, counts as unset.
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
        description: V(present) keeps an installed toolkit that matches O(container_toolkit_version).
        type: str
        choices: [present, latest, absent, ""]
        default: present
      container_toolkit_version:
        description: The toolkit's version, such as V(1.20.0).
        type: str
      container_toolkit_runtimes:
        description: >-
          The runtimes to configure, out of V(containerd), V(crio), V(docker), V(k3s) and V(rke2). By default, the role
          configures all that the host has.
        type: list
        elements: str
      container_toolkit_set_as_default:
        description: Make C(nvidia) the default runtime.
        type: raw
        default: false
      container_toolkit_repository:
        description: >-
          The URL of a mirror of the toolkit's repository, which holds C(gpgkey) and C(stable). The URL may include a
          password.
        type: str
      container_toolkit_timeout:
        description: Seconds to wait for a restarted runtime before its previous configuration is restored.
        type: raw
        default: 120
      container_toolkit_allow_disruption:
        description: >-
          Allow restarting a container runtime while GPU workloads run, or restarting Docker if that would stop any
          container. It defaults to C(hosts_allow_disruption), or else V(false).
        type: raw
