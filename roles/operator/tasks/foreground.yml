---
- name: Install the CRDs that are missing
  gpufleet.nvidia._operator:
  register: __operator_crds

- name: Keep the cluster converged
  gpufleet.nvidia.replay:
    modules:
      # A field that only a newer collection knows must not stop the rest.
      - gpufleet.nvidia.cluster_policy:
          state: reconciled
          namespace: "{{ __operator_given.namespace | default(omit) }}"
          strict: false
      - gpufleet.nvidia.gpu_cluster:
          state: reconciled
          namespace: "{{ __operator_given.namespace | default(omit) }}"
          strict: false
      - gpufleet.nvidia.compute_domain:
          state: reconciled
      - gpufleet.nvidia.nvidia_driver:
          state: reconciled
          namespace: "{{ __operator_given.namespace | default(omit) }}"
          strict: false
      - gpufleet.nvidia.driver_upgrade:
          only_auto: true
          wait: false
    duration: "{{ __operator_given.duration | default(omit) }}"
    listen_address: "{{ __operator_given.listen_address | default(omit) }}"
    listen_port: "{{ __operator_given.listen_port | default(omit) }}"
    lease_namespace: "{{ __operator_given.lease_namespace | default(omit) }}"
    lease_duration: "{{ __operator_given.lease_duration | default(omit) }}"
  register: operator_result
