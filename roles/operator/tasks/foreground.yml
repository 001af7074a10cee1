---
- name: Install the CRDs that are missing
  gpufleet.nvidia._operator:
  register: __operator_crds

- name: Reconcile the cluster continuously
  gpufleet.nvidia.replay:
    modules:
      # A field that only a newer collection knows must not stop the reconcile, so strict is off.
      - gpufleet.nvidia.cluster_policy:
          state: reconciled
          namespace: "{{ __operator_settings.namespace | default(omit) }}"
          strict: false
      - gpufleet.nvidia.gpu_cluster:
          state: reconciled
          namespace: "{{ __operator_settings.namespace | default(omit) }}"
          strict: false
      - gpufleet.nvidia.compute_domain:
          state: reconciled
      - gpufleet.nvidia.nvidia_driver:
          state: reconciled
          namespace: "{{ __operator_settings.namespace | default(omit) }}"
          strict: false
      - gpufleet.nvidia.driver_upgrade:
          only_auto: true
          wait: false
    duration: "{{ __operator_settings.duration | default(omit) }}"
    listen_address: "{{ __operator_settings.listen_address | default(omit) }}"
    listen_port: "{{ __operator_settings.listen_port | default(omit) }}"
    lease_namespace: "{{ __operator_settings.lease_namespace | default(omit) }}"
    lease_duration: "{{ __operator_settings.lease_duration | default(omit) }}"
    quarantine: "{{ __operator_settings.quarantine | default(omit) }}"
    quarantine_limit: "{{ __operator_settings.quarantine_limit | default(omit) }}"
  register: operator_result
  # The role's last task reports a failure, without the rest of the result.
  failed_when: false
