---
# These tasks are written as the manual of release 0.1.0 shows them. Change one only as the changelog tells users to.
- name: Use the role for each cluster of an inventory
  hosts: clusters
  connection: local
  gather_facts: false
  module_defaults:
    group/gpufleet.nvidia.cluster: "{{ login }}"
  roles: [gpufleet.nvidia.operands]
  post_tasks:
    - name: Read the role's result
      ansible.builtin.assert:
        that: operands_result.ready and not operands_result.changed and operands_result.reasons == []

- name: Use the modules
  hosts: localhost
  connection: local
  gather_facts: false
  module_defaults:
    group/gpufleet.nvidia.cluster:
      context: lab
  tasks:
    - name: Give the trainer an AWS role
      gpufleet.nvidia.service_account:
        name: trainer
        namespace: team-a
        owner: {api_version: apps/v1, kind: Deployment, name: trainer}
        annotations:
          eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/trainer

    - name: Drain a node
      gpufleet.nvidia.gpu_node: {name: gpu-0, state: drained}

    - name: Return the node to service
      gpufleet.nvidia.gpu_node: {name: gpu-0, state: serving}

    - name: Keep the inference nodes on the long-term branch
      gpufleet.nvidia.nvidia_driver:
        name: inference
        spec:
          version: "580.105.08"
          nodeSelector: {example.com/work: inference}
      check_mode: true

    - name: Update the exporter
      gpufleet.nvidia.cluster_policy:
        spec:
          dcgmExporter: {version: 4.6.0-4.8.3-distroless}
        wait: true
      check_mode: true
      register: result

    - name: Read the module's result
      ansible.builtin.assert:
        that:
          - result.changed and not result.ready
          - (result.reasons + result.blockers + result.summary) | reject('string') | length == 0
          - result.changes | selectattr('name', 'eq', 'nvidia-dcgm-exporter') | selectattr('kind', 'eq', 'DaemonSet')
            | selectattr('namespace', 'eq', 'gpu-operator') | selectattr('action', 'eq', 'create')
            | selectattr('why', 'string') | length == 1
          - result.impact.restarts is mapping
          - result.impact.upgrades is sequence
          - result.impact.evictions == []
