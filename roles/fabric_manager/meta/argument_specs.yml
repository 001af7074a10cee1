---
# The role checks the values itself. Their types here would refuse an empty one.
argument_specs:
  main:
    short_description: Bring up the NVLink fabric
    description:
      - >-
        Starts Fabric Manager on a host with NVSwitches, and is done when every GPU has joined the fabric. The role
        C(driver) installs it.
      - It needs root, and passes over a host without a GPU.
      - The outcome is left in C(fabric_manager_result), whose C(summary) lists the steps.
      - An empty value, as a survey gives for a question without an answer, counts as left out.
    author: gpufleet.nvidia maintainers
    examples: |
      - name: Bring up the fabric, with a quieter log
        ansible.builtin.import_role:
          name: gpufleet.nvidia.fabric_manager
        become: true
        vars:
          fabric_manager_config: {LOG_LEVEL: 3}
    options:
      fabric_manager_config:
        description: A mapping of settings for C(fabricmanager.cfg). The others stay as they are. A change restarts Fabric Manager.
        type: raw
      fabric_manager_imex:
        description: >-
          For GB200 and GB300. V(auto) is V(host) with O(fabric_manager_imex_nodes), and V(masked) on a Kubernetes node that
          lists no peers, since ComputeDomains run their own.
        type: str
        choices: [auto, host, masked, unmanaged, ""]
        default: auto
      fabric_manager_imex_nodes:
        description: A list of the addresses of all hosts in the NVLink domain, in the same order on each.
        type: raw
      fabric_manager_timeout:
        description: Seconds to wait for the fabric.
        type: raw
        default: 600
      fabric_manager_allow_disruption:
        description: >-
          Consent to start or restart Fabric Manager or IMEX under running GPU work. If left out, it is
          C(hosts_allow_disruption), or else V(false).
        type: raw
