---
# Ansible's types bool, int and dict reject an empty string, so such options are raw. The role validates them itself.
argument_specs:
  main:
    short_description: Start the NVLink fabric
    description:
      - >-
        Starts Fabric Manager on a host with NVSwitches, and waits until every GPU has joined the fabric. The role
        C(driver) installs Fabric Manager.
      - The role needs root, and skips a host that has no GPU.
      - The result is left in C(fabric_manager_result), whose C(summary) lists the steps.
      - An empty value, such as an unanswered survey question, counts as unset.
    author: gpufleet.nvidia maintainers
    examples: |
      - name: Start the NVLink fabric with a lower log level
        ansible.builtin.import_role:
          name: gpufleet.nvidia.fabric_manager
        become: true
        vars:
          fabric_manager_config: {LOG_LEVEL: 3}
    options:
      fabric_manager_config:
        description: >-
          A mapping of settings for C(fabricmanager.cfg). Other settings are left unchanged. A change restarts Fabric
          Manager.
        type: raw
      fabric_manager_imex:
        description: >-
          How IMEX runs on GB200 and GB300. V(auto) means V(host) if O(fabric_manager_imex_nodes) is set. On a
          Kubernetes node that lists no peers it means V(masked), because ComputeDomains run their own IMEX daemons.
        type: str
        choices: [auto, host, masked, unmanaged, ""]
        default: auto
      fabric_manager_imex_nodes:
        description: A list of the addresses of all hosts in the NVLink domain, in the same order on each.
        type: list
        elements: str
      fabric_manager_timeout:
        description: Seconds to wait for the fabric.
        type: raw
        default: 600
      fabric_manager_allow_disruption:
        description: >-
          Allow starting or restarting Fabric Manager or IMEX while GPU workloads run. It defaults to
          C(hosts_allow_disruption), or else V(false).
        type: raw
