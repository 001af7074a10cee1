---
argument_specs:
  main:
    short_description: Reconcile a cluster's GPU operands continuously
    description:
      - Replays M(gpufleet.nvidia.cluster_policy), M(gpufleet.nvidia.gpu_cluster), M(gpufleet.nvidia.compute_domain),
        M(gpufleet.nvidia.nvidia_driver) and M(gpufleet.nvidia.driver_upgrade)
        on the stored resources whenever the cluster changes. Drivers are upgraded only where C(autoUpgrade) is on.
      - The role first installs the CRDs that are missing, so that resources can come from C(kubectl) or GitOps.
      - The result is registered as C(operator_result). An empty variable counts as unset.
    author: gpufleet.nvidia maintainers
    examples: |
      - name: Run the operator for five seconds
        ansible.builtin.import_role:
          name: gpufleet.nvidia.operator
        vars:
          operator_duration: 5
          operator_listen_port: 0
    options:
      operator_mode:
        description: >-
          V(foreground) runs the reconcile loop in this playbook run. V(systemd) installs a unit on the host, and
          V(deployment) runs the loop in the cluster.
        type: str
        choices: [foreground, systemd, deployment, ""]
        default: foreground
      operator_state:
        description: V(absent) removes the unit or the Deployment. The operands keep running.
        type: str
        choices: [present, absent, ""]
        default: present
      operator_duration:
        description: Seconds after which the loop ends in the foreground. By default, it runs until it is stopped.
        type: raw
      operator_namespace:
        description: >-
          The namespace of the Deployment, and of the operands of a ClusterPolicy that has no namespace yet. It defaults
          to the stored namespace, or else V(gpu-operator).
        type: str
      operator_kubeconfig:
        description: The path of the kubeconfig. For a unit, it is a path on its host. It defaults to C(operands_kubeconfig).
        type: str
      operator_context:
        description: >-
          The kubeconfig's context. A unit keeps the context that was current when it was installed. It defaults to
          C(operands_context).
        type: str
      operator_listen_address:
        description: >-
          The IP address for C(/healthz) and C(/metrics). It defaults to V(127.0.0.1), and in a Deployment to all
          addresses of the pod.
        type: str
      operator_listen_port:
        description: >-
          The port for C(/healthz) and C(/metrics). It defaults to V(8080). Outside a Deployment, V(0) turns both off.
        type: raw
      operator_lease_namespace:
        description: >-
          The namespace of the Lease for leader election. It defaults to V(kube-system), and must be the same for all
          instances.
        type: str
      operator_lease_duration:
        description: Seconds after which a standby takes over from a leader that has died. It defaults to V(30).
        type: raw
      operator_quarantine:
        description: >-
          Cordon a node whose GPU has a present, fatal fault. Its jobs are not evicted, and only a person releases it.
          It defaults to V(false).
        type: raw
      operator_quarantine_limit:
        description: >-
          How many nodes of each pool the operator may hold in quarantine, as a count or a share. A share is rounded up.
          It defaults to V(5%).
        type: raw
      operator_monitoring:
        description: >-
          With a Deployment, also install a ServiceMonitor, the alerts' PrometheusRule and the dashboard's ConfigMap, if
          the cluster has the Prometheus Operator's CRDs. It defaults to V(true).
        type: raw
      operator_monitoring_labels:
        description: >-
          A mapping of labels by which your Prometheus selects those objects. It defaults to the stored spec's
          C(dcgmExporter.serviceMonitor.additionalLabels).
        type: raw
      operator_docs_url:
        description: The address at which you publish the collection's C(docs) folder. The alerts then link to it.
        type: str
      operator_environment:
        description: A mapping of environment variables for the unit or the pod.
        type: raw
      operator_image:
        description: The Deployment's image, built from the collection's C(image/Containerfile).
        type: str
      operator_replicas:
        description: >-
          The Deployment's number of replicas. It defaults to V(1). One replica is the leader, and the others stand by.
        type: raw
      operator_resources:
        description: The C(requests) and C(limits) of the Deployment's container.
        type: raw
      operator_pod_template:
        description: >-
          The C(metadata) and C(spec) to merge into the Deployment's pod template. A list replaces the default list.
        type: raw
      operator_wait:
        description: Wait up to ten minutes until the Deployment's pods are ready. It defaults to V(true).
        type: raw
      operator_user:
        description: The user that runs the unit. It defaults to the user that Ansible logs in as.
        type: str
      operator_python:
        description: >-
          The unit's Python, which needs ansible-core and the packages of C(meta/requirements.txt). It defaults to the
          Python that Ansible uses on that host.
        type: str
      operator_collections_path:
        description: Where the collection is installed on the unit's host. It defaults to Ansible's standard paths.
        type: str
      operator_allow_disruption:
        description: Allow reloading systemd for a changed unit even if running containers would lose access to their GPUs.
        type: raw
