---
ancestor: null
releases:
  0.1.0:
    changes:
      major_changes:
        - '``takeover`` adopts what the GPU Operator runs without restarting a driver, and ``state: released`` hands
          it back.'
        - '``src`` reads the chart''s values, a custom resource, a Flux HelmRelease, an Argo CD Application or an
          RKE2 HelmChart.'
        - Operands for containers and virtual machines, also on k3s, RKE2, MicroK8s and OpenShift.
        - '``imageMirror`` points every image at one registry.'
        - An execution environment, job templates and a workflow for AWX.
      release_summary: The first release, with the playbooks ``cluster``, ``upgrade``, ``operator``, ``doctor``,
        ``airgap``, ``hosts`` and ``uninstall``.
    modules:
      - description: List the images and packages that a spec needs
        name: airgap_info
        namespace: ''
      - description: Store a ClusterPolicy and run its operands
        name: cluster_policy
        namespace: ''
      - description: Manage a ComputeDomain and the identity of its daemons
        name: compute_domain
        namespace: ''
      - description: Move nodes to the wanted driver, within a budget
        name: driver_upgrade
        namespace: ''
      - description: Say for each GPU node what it runs, and why it is not serving
        name: fleet_info
        namespace: ''
      - description: Store the GPUCluster and run the DRA stack
        name: gpu_cluster
        namespace: ''
      - description: Gather facts about a host's NVIDIA GPUs, with or without a driver
        name: gpu_facts
        namespace: ''
      - description: Take the GPU work off one node for maintenance, and put it back
        name: gpu_node
        namespace: ''
      - description: Set the MIG mode and instances of a host's GPUs
        name: mig
        namespace: ''
      - description: Give a pool of nodes its own driver
        name: nvidia_driver
        namespace: ''
      - description: Run cluster modules again whenever the cluster changes
        name: replay
        namespace: ''
      - description: Write, clear or await the file that says the driver's daemons are up
        name: sentinel
        namespace: ''
      - description: Give a workload a ServiceAccount, without ever seizing somebody else's
        name: service_account
        namespace: ''
    objects:
      role:
        - description: Give containers the GPUs
          name: container_toolkit
          namespace: null
        - description: Install, change or remove NVIDIA's driver
          name: driver
          namespace: null
        - description: Bring up the NVLink fabric
          name: fabric_manager
          namespace: null
        - description: Apply a MIG layout, and keep it across reboots
          name: mig
          namespace: null
        - description: Install, update or remove the GPU Operator's operands
          name: operands
          namespace: null
        - description: Keep a cluster's GPU operands converged until it is stopped
          name: operator
          namespace: null
        - description: Say whether CUDA works, and keep that true
          name: sentinel
          namespace: null
    plugins:
      filter:
        - description: Turn the result of fleet_info into one HTML page
          name: fleet_page
          namespace: null
      inventory:
        - description: The GPU nodes of a Kubernetes cluster
          name: nodes
          namespace: null
    release_date: '2026-12-26'
