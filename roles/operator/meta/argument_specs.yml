---
argument_specs:
  main:
    short_description: Keep a cluster's GPU operands converged until it is stopped
    description:
      - Replays M(gpufleet.nvidia.cluster_policy), M(gpufleet.nvidia.gpu_cluster), M(gpufleet.nvidia.compute_domain),
        M(gpufleet.nvidia.nvidia_driver) and M(gpufleet.nvidia.driver_upgrade)
        on the stored resources whenever the cluster changes. Drivers are upgraded only where C(autoUpgrade) is on.
      - It first installs the CRDs that are missing, so that resources can come from C(kubectl) or GitOps.
      - The outcome is left in C(operator_result). An empty variable counts as unset.
    author: gpufleet.nvidia maintainers
    examples: |
      - name: Keep the cluster converged for five seconds
        ansible.builtin.import_role:
          name: gpufleet.nvidia.operator
        vars:
          operator_duration: 5
          operator_listen_port: 0
    options:
      operator_mode:
        description: V(foreground) runs the loop here and now. V(systemd) installs a unit on the host, and V(deployment) runs it in the cluster.
        type: str
        choices: [foreground, systemd, deployment, ""]
        default: foreground
      operator_state:
        description: V(absent) removes the unit or the Deployment. The operands keep running.
        type: str
        choices: [present, absent, ""]
        default: present
      operator_duration:
        description: Seconds after which the loop ends in the foreground. If left out, it runs until it is stopped.
        type: raw
      operator_namespace:
        description: For the operands of a ClusterPolicy that has none yet, and for the Deployment. If left out, the stored one, or else V(gpu-operator).
        type: str
      operator_kubeconfig:
        description: The path of the kubeconfig. For a unit, it is a path on its host.
        type: str
      operator_context:
        description: Its context. A unit keeps the one that was current when it was installed.
        type: str
      operator_listen_address:
        description: The IP address for C(/healthz) and C(/metrics). If left out, V(127.0.0.1), and in a Deployment all addresses of the pod.
        type: str
      operator_listen_port:
        description: Their port. If left out, V(8080). Outside a Deployment, V(0) serves nothing.
        type: raw
      operator_lease_namespace:
        description: Where the Lease is. If left out, V(kube-system). All instances need the same.
        type: str
      operator_lease_duration:
        description: Seconds after which a standby takes over from a leader that has died. If left out, V(30).
        type: raw
      operator_environment:
        description: A mapping of environment variables for the unit or the pod.
        type: raw
      operator_image:
        description: For a Deployment, the image that was built from the collection's C(image/Containerfile).
        type: str
      operator_replicas:
        description: For a Deployment. If left out, V(1). The others stand by.
        type: raw
      operator_resources:
        description: For a Deployment, the container's C(requests) and C(limits).
        type: raw
      operator_pod_template:
        description: For a Deployment, C(metadata) and C(spec) to merge over those of the pod. A list replaces ours.
        type: raw
      operator_wait:
        description: For a Deployment, whether to wait up to ten minutes until its pods are ready. If left out, V(true).
        type: raw
      operator_user:
        description: Who runs the unit. If left out, the user that Ansible logs in as.
        type: str
      operator_python:
        description: For a unit, a Python with ansible-core and the packages of C(meta/requirements.txt). If left out, the one that Ansible uses there.
        type: str
      operator_collections_path:
        description: For a unit, where the collection is installed on its host. If left out, Ansible's usual places.
        type: str
      operator_allow_disruption:
        description: Let a changed unit reload systemd even if that takes the GPUs from containers on its host.
        type: raw
