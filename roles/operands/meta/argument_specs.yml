---
argument_specs:
  main:
    short_description: Install, update or remove the GPU Operator's operands
    description:
      - Runs M(gpufleet.nvidia.cluster_policy) or M(gpufleet.nvidia.gpu_cluster), upgrades the drivers that have
        C(autoUpgrade) on, and waits until the GPU nodes are ready.
      - The file says which of the two. Without one it is a GPUCluster if the spec has C(draDriver), or if one is stored.
      - The outcome is left in C(operands_result), in the form of that module's result.
      - Credentials come from O(operands_kubeconfig), E(KUBECONFIG), the C(K8S_AUTH_*) variables, or C(module_defaults) for the group
        C(group/gpufleet.nvidia.cluster).
      - A variable that is empty counts as left out.
    author: gpufleet.nvidia maintainers
    examples: |
      - name: Run the operands on hosts that have their own driver
        ansible.builtin.import_role:
          name: gpufleet.nvidia.operands
        vars:
          operands_spec:
            driver: {enabled: false}
    options:
      operands_src:
        description: A file that holds the chart's values, a ClusterPolicy or a GPUCluster. With no spec either, the stored spec is used.
        type: str
      operands_spec:
        description: The resource's spec, or its YAML text, instead of O(operands_src).
        type: raw
      operands_context:
        description: The kubeconfig's context. If left out, it is the current one.
        type: str
      operands_kubeconfig:
        description: The path of the kubeconfig.
        type: str
      operands_name:
        description: The ClusterPolicy's name. If left out, it is the one in the file, or else V(cluster-policy).
        type: str
      operands_namespace:
        description: Where the operands run. If left out, it is the stored one, the file's, or else V(gpu-operator).
        type: str
      operands_state:
        description: V(absent) uninstalls. V(reconciled) acts on whatever is stored. V(released) hands it to the GPU Operator.
        type: str
        choices: [present, absent, reconciled, released, ""]
        default: present
      operands_strict:
        description: Refuse unknown fields. With V(false) they give a warning.
        type: raw
        default: true
      operands_force:
        description:
          - Remove the driver even while GPU pods run, and take over even if that leads to a driver upgrade.
          - Uninstalling a GPUCluster never does the first, and only stops waiting for dead nodes.
        type: raw
        default: false
      operands_takeover:
        description: Stop NVIDIA's GPU Operator and adopt all that it runs.
        type: raw
        default: false
      operands_wait:
        description: Wait until every GPU node has its operands. With V(false), an upgrade only takes the steps that are due.
        type: raw
        default: true
      operands_wait_timeout:
        description: Seconds to wait for the upgrade, and again for the rest. If left out, a day for the first and half an hour for the second.
        type: raw
