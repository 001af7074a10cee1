---
argument_specs:
  main:
    short_description: Install, update or remove the GPU Operator's operands
    description:
      - Runs M(gpufleet.nvidia.cluster_policy) or M(gpufleet.nvidia.gpu_cluster), upgrades the drivers that have
        C(autoUpgrade) on, and waits until the GPU nodes are ready.
      - The file decides which module runs. Without a file, the role manages a GPUCluster if the spec has C(draDriver) or if a
        GPUCluster is stored.
      - The result is registered as C(operands_result), in the form of that module's result.
      - Credentials come from O(operands_kubeconfig), E(KUBECONFIG), the C(K8S_AUTH_*) variables, or C(module_defaults) for the group
        C(group/gpufleet.nvidia.cluster).
      - An empty variable counts as unset.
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
        description: >-
          A file that holds the chart's values, a ClusterPolicy or a GPUCluster. If O(operands_spec) is unset too, the
          stored spec is used, or else the defaults.
        type: str
      operands_spec:
        description: The resource's spec, or its YAML text, instead of O(operands_src).
        type: raw
      operands_context:
        description: The kubeconfig's context. It defaults to the current context.
        type: str
      operands_kubeconfig:
        description: The path of the kubeconfig. By default, it is found as kubectl finds it.
        type: str
      operands_name:
        description: The ClusterPolicy's name. It defaults to the name in the file, or else V(cluster-policy).
        type: str
      operands_namespace:
        description: >-
          The operands' namespace. It defaults to the stored namespace, then to the file's, then to that of the
          operator's Deployment, and then to V(gpu-operator).
        type: str
      operands_state:
        description: >-
          V(absent) uninstalls the operands. V(reconciled) reconciles the stored resources, and finishes a deletion.
          V(released) hands the operands over to the GPU Operator.
        type: str
        choices: [present, absent, reconciled, released, ""]
        default: present
      operands_strict:
        description: Reject unknown fields. With V(false), they only cause a warning.
        type: raw
        default: true
      operands_force:
        description: >-
          Remove the driver even while GPU pods run, and take over even if that leads to a driver upgrade. For the
          uninstall of a GPUCluster, it only stops the wait for dead nodes, and never removes the driver while GPU pods
          run.
        type: raw
        default: false
      operands_takeover:
        description: Stop NVIDIA's GPU Operator and adopt its operands.
        type: raw
        default: false
      operands_reset_defaults:
        description: Move the versions and settings that a takeover has kept to the collection's defaults.
        type: raw
        default: false
        version_added: 0.2.0
      operands_wait:
        description: >-
          Wait until the operands are ready on every GPU node. With V(false), an upgrade only takes the steps that need
          no waiting.
        type: raw
        default: true
      operands_wait_timeout:
        description: >-
          Seconds to wait for the driver upgrade, and again for the operands. It defaults to a day for the upgrade and
          half an hour for the operands.
        type: raw
      operands_max_unready:
        description: >-
          How many nodes may be down in a run that succeeds, as a count or as a share of the GPU nodes. The run lists
          them. A node that the run may have brought down is never excused.
        type: raw
        default: 0
        version_added: 0.2.0
