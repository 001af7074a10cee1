# yamllint disable-file
---
# These are the changes since installed.yml.
# gpu-0 is upgraded, gpu-1 is upgraded and drained, gpu-2 is in mid-upgrade, and gpu-3 has not started.
# record.py wrote this file. Do not edit it.
writes:
- operation: Update
  object:
    apiVersion: nvidia.com/v1
    kind: ClusterPolicy
    metadata:
      name: cluster-policy
      annotations: {gpufleet.nvidia/namespace: gpu-operator}
      finalizers: [gpufleet.nvidia/teardown]
    spec:
      driver: {version: '595.2'}
- operation: Update
  subresource: status
  object:
    apiVersion: nvidia.com/v1
    kind: ClusterPolicy
    metadata: {name: cluster-policy}
    status:
      conditions:
      - {lastTransitionTime: '2026-12-29T17:16:18Z', message: 'driver: the wanted driver is not yet on gpu-0, gpu-1, gpu-2
          and 1 more. That takes driver_upgrade, which the cluster, upgrade and operator playbooks run next.', observedGeneration: 2,
        reason: Error, status: 'False', type: Ready}
      - {lastTransitionTime: '2026-12-29T17:16:18Z', message: 'driver: the wanted driver is not yet on gpu-0, gpu-1, gpu-2
          and 1 more. That takes driver_upgrade, which the cluster, upgrade and operator playbooks run next.', observedGeneration: 2,
        reason: OperandNotReady, status: 'True', type: Error}
      namespace: gpu-operator
      state: notReady
- operation: Update
  object:
    apiVersion: coordination.k8s.io/v1
    kind: Lease
    metadata:
      name: gpufleet-driver-upgrade
      namespace: gpu-operator
      annotations: {gpufleet.nvidia/slots: gpu-2@518}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
- operation: Apply
  object:
    apiVersion: apps/v1
    kind: DaemonSet
    metadata:
      name: nvidia-driver-daemonset
      namespace: gpu-operator
      labels: {app: nvidia-driver-daemonset, app.kubernetes.io/component: nvidia-driver, gpufleet.nvidia/operand: driver,
        nvidia.com/precompiled: 'false'}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
    spec:
      selector:
        matchLabels: {app: nvidia-driver-daemonset}
      template:
        metadata:
          labels: {app: nvidia-driver-daemonset, app.kubernetes.io/component: nvidia-driver, gpufleet.nvidia/operand: driver,
            nvidia.com/precompiled: 'false'}
          annotations: {kubectl.kubernetes.io/default-container: nvidia-driver-ctr}
        spec:
          volumes:
          - name: run-nvidia
            hostPath: {path: /run/nvidia, type: DirectoryOrCreate}
          - name: host-root
            hostPath: {path: /}
          - name: sys
            hostPath: {path: /sys, type: Directory}
          - name: run-mellanox-drivers
            hostPath: {path: /run/mellanox/drivers, type: DirectoryOrCreate}
          - name: run-nvidia-fabricmanager
            hostPath: {path: /run/nvidia-fabricmanager, type: DirectoryOrCreate}
          - name: run-nvidia-topologyd
            hostPath: {path: /run/nvidia-topologyd, type: DirectoryOrCreate}
          - name: var-log
            hostPath: {path: /var/log}
          - name: dev-log
            hostPath: {path: /dev/log}
          - name: etc-os-release
            hostPath: {path: /etc/os-release}
          - name: run-mellanox-drivers-usr-src
            hostPath: {path: /run/mellanox/drivers/usr/src, type: DirectoryOrCreate}
          - name: sys-devices-system
            hostPath: {path: /sys/devices/system, type: Directory}
          - name: sys-module-firmware-class-parameters-path
            hostPath: {path: /sys/module/firmware_class/parameters/path}
          - name: run-nvidia-driver-lib-firmware
            hostPath: {path: /run/nvidia/driver/lib/firmware, type: DirectoryOrCreate}
          - name: module
            configMap:
              name: module
              items:
              - {key: nvidia.conf, path: nvidia.conf}
          - name: certs
            configMap:
              name: certs
              items:
              - {key: ca.crt, path: ca.crt}
          initContainers:
          - name: k8s-driver-manager
            image: nvcr.io/nvidia/cloud-native/k8s-driver-manager:v0.12.0
            command: [driver-manager]
            args: [uninstall_driver]
            env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
            - name: OPERATOR_NAMESPACE
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - {name: ENABLE_GPU_POD_EVICTION, value: 'true'}
            - {name: ENABLE_AUTO_DRAIN, value: 'false'}
            - {name: DRAIN_USE_FORCE, value: 'false'}
            - {name: DRAIN_POD_SELECTOR_LABEL}
            - {name: DRAIN_TIMEOUT_SECONDS, value: 0s}
            - {name: DRAIN_DELETE_EMPTYDIR_DATA, value: 'false'}
            - {name: DRIVER_CONFIG_DIGEST, value: 8e658e64a692ae88}
            volumeMounts:
            - {name: run-nvidia, mountPath: /run/nvidia, mountPropagation: Bidirectional}
            - {name: host-root, readOnly: true, mountPath: /host, mountPropagation: HostToContainer}
            - {name: sys, mountPath: /sys}
            - {name: run-mellanox-drivers, mountPath: /run/mellanox/drivers, mountPropagation: HostToContainer}
            imagePullPolicy: IfNotPresent
            securityContext: {privileged: true}
          containers:
          - name: nvidia-driver-ctr
            image: nvcr.io/nvidia/driver:595.2-ubuntu24.04
            command:
            - sh
            - -c
            - |
              # A crash skips preStop, and a stale NotReady would block an image that never writes the file.
              rm -f /run/nvidia/validations/.driver-ctr-ready /run/nvidia/validations/.driver-daemons-status
              exec "$@"
            - sh
            - nvidia-driver
            args: [init]
            env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
            - name: NODE_IP
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: status.hostIP}
            - {name: KERNEL_MODULE_TYPE, value: auto}
            - {name: DRIVER_CONFIG_DIGEST, value: 8e658e64a692ae88}
            - {name: GPUFLEET_CONFIG_CHECKSUM, value: 74f687e28f74e34b}
            volumeMounts:
            - {name: run-nvidia, mountPath: /run/nvidia, mountPropagation: Bidirectional}
            - {name: run-nvidia-fabricmanager, mountPath: /run/nvidia-fabricmanager}
            - {name: run-nvidia-topologyd, mountPath: /run/nvidia-topologyd}
            - {name: var-log, mountPath: /var/log}
            - {name: dev-log, mountPath: /dev/log}
            - {name: etc-os-release, readOnly: true, mountPath: /host-etc/os-release}
            - {name: run-mellanox-drivers, mountPath: /run/mellanox/drivers, mountPropagation: HostToContainer}
            - {name: run-mellanox-drivers-usr-src, mountPath: /run/mellanox/drivers/usr/src, mountPropagation: HostToContainer}
            - {name: sys-devices-system, mountPath: /sys/devices/system}
            - {name: sys-module-firmware-class-parameters-path, mountPath: /sys/module/firmware_class/parameters/path}
            - {name: run-nvidia-driver-lib-firmware, mountPath: /lib/firmware}
            - {name: module, readOnly: true, mountPath: /drivers/nvidia.conf, subPath: nvidia.conf}
            - {name: certs, readOnly: true, mountPath: /usr/local/share/ca-certificates/ca.crt, subPath: ca.crt}
            startupProbe:
              exec:
                command:
                - sh
                - -c
                - |
                  set -eu
                  fail() { echo "$1"; exit 1; }
                  mkdir -p /run/nvidia/validations
                  cd /run/nvidia/validations
                  [ -e /sys/module/nvidia/refcnt ] || fail "The nvidia kernel module is not loaded"
                  if [ -e .driver-daemons-status ]; then
                    daemons="$(cat .driver-daemons-status)"
                    [ "$daemons" = Ready ] || fail "The driver's daemons say: $daemons"
                  fi
                  nvidia-smi || fail "nvidia-smi failed"
                  printf '%s: %s\n' \
                    GDRCOPY_ENABLED "${GDRCOPY_ENABLED:-false}" \
                    GDS_ENABLED "${GDS_ENABLED:-false}" \
                    GPU_DIRECT_RDMA_ENABLED "${GPU_DIRECT_RDMA_ENABLED:-false}" >.driver-ctr-ready.new
                  mv .driver-ctr-ready.new .driver-ctr-ready
                - sh
              initialDelaySeconds: 60
              timeoutSeconds: 60
              periodSeconds: 10
              failureThreshold: 120
            lifecycle:
              preStop:
                exec:
                  command:
                  - sh
                  - -c
                  - |
                    rm -f /run/nvidia/validations/.driver-ctr-ready /run/nvidia/validations/.driver-daemons-status
                  - sh
            imagePullPolicy: IfNotPresent
            securityContext:
              privileged: true
              seLinuxOptions: {level: s0}
          nodeSelector: {gpufleet.nvidia/driver-kernel: any, gpufleet.nvidia/driver-os: ubuntu24.04, gpufleet.nvidia/driver-pool: ClusterPolicy,
            nvidia.com/gpu.deploy.driver: 'true'}
          serviceAccountName: nvidia-driver
          hostPID: true
          affinity:
            podAntiAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
              - labelSelector:
                  matchExpressions:
                  - key: app.kubernetes.io/component
                    operator: In
                    values: [nvidia-driver]
                topologyKey: kubernetes.io/hostname
          tolerations:
          - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          priorityClassName: system-node-critical
      updateStrategy: {type: OnDelete}
nodes:
  gpu-0:
    metadata:
      labels: {gpufleet.nvidia/driver-kernel: any, gpufleet.nvidia/driver-os: ubuntu24.04, gpufleet.nvidia/driver-pool: ClusterPolicy,
        nvidia.com/gpu-driver-upgrade-state: upgrade-done, nvidia.com/gpu.deploy.client: 'true', nvidia.com/gpu.deploy.container-toolkit: 'true',
        nvidia.com/gpu.deploy.dcgm: 'true', nvidia.com/gpu.deploy.dcgm-dra: '', nvidia.com/gpu.deploy.dcgm-exporter: 'true',
        nvidia.com/gpu.deploy.dcgm-exporter-dra: '', nvidia.com/gpu.deploy.device-plugin: 'true', nvidia.com/gpu.deploy.dra-driver: '',
        nvidia.com/gpu.deploy.dra-validator: '', nvidia.com/gpu.deploy.driver: 'true', nvidia.com/gpu.deploy.gpu-feature-discovery: 'true',
        nvidia.com/gpu.deploy.node-status-exporter: 'true', nvidia.com/gpu.deploy.nvsm: '', nvidia.com/gpu.deploy.operator-validator: 'true',
        nvidia.com/gpu.deploy.sandbox-device-plugin: '', nvidia.com/gpu.deploy.sandbox-validator: '', nvidia.com/gpu.deploy.vgpu-device-manager: '',
        nvidia.com/gpu.present: 'true'}
      annotations: {gpufleet.nvidia/labels: 'gpu.deploy.client,gpu.deploy.container-toolkit,gpu.deploy.dcgm,gpu.deploy.dcgm-exporter,gpu.deploy.device-plugin,gpu.deploy.driver,gpu.deploy.gpu-feature-discovery,gpu.deploy.node-status-exporter,gpu.deploy.operator-validator,gpu.present',
        nvidia.com/gpu-driver-upgrade-enabled: 'true'}
    spec: {unschedulable: null}
  gpu-1:
    metadata:
      labels: {gpufleet.nvidia/driver-kernel: any, gpufleet.nvidia/driver-os: ubuntu24.04, gpufleet.nvidia/driver-pool: ClusterPolicy,
        nvidia.com/gpu-driver-upgrade-state: node-maintenance-required, nvidia.com/gpu.deploy.client: paused-for-driver-upgrade,
        nvidia.com/gpu.deploy.container-toolkit: paused-for-driver-upgrade, nvidia.com/gpu.deploy.dcgm: paused-for-driver-upgrade,
        nvidia.com/gpu.deploy.dcgm-dra: '', nvidia.com/gpu.deploy.dcgm-exporter: paused-for-driver-upgrade, nvidia.com/gpu.deploy.dcgm-exporter-dra: '',
        nvidia.com/gpu.deploy.device-plugin: paused-for-driver-upgrade, nvidia.com/gpu.deploy.dra-driver: '', nvidia.com/gpu.deploy.dra-validator: '',
        nvidia.com/gpu.deploy.driver: 'true', nvidia.com/gpu.deploy.gpu-feature-discovery: paused-for-driver-upgrade, nvidia.com/gpu.deploy.node-status-exporter: paused-for-driver-upgrade,
        nvidia.com/gpu.deploy.nvsm: '', nvidia.com/gpu.deploy.operator-validator: paused-for-driver-upgrade, nvidia.com/gpu.deploy.sandbox-device-plugin: '',
        nvidia.com/gpu.deploy.sandbox-validator: '', nvidia.com/gpu.deploy.vgpu-device-manager: '', nvidia.com/gpu.present: 'true'}
      annotations: {gpufleet.nvidia/labels: 'gpu.deploy.client,gpu.deploy.container-toolkit,gpu.deploy.dcgm,gpu.deploy.dcgm-exporter,gpu.deploy.device-plugin,gpu.deploy.driver,gpu.deploy.gpu-feature-discovery,gpu.deploy.node-status-exporter,gpu.deploy.operator-validator,gpu.present',
        gpufleet.nvidia/upgrade: '{"purpose":"maintenance","holder":"repairs","since":1798564597,"paused":["nvidia.com/gpu.deploy.client","nvidia.com/gpu.deploy.container-toolkit","nvidia.com/gpu.deploy.dcgm","nvidia.com/gpu.deploy.dcgm-exporter","nvidia.com/gpu.deploy.device-plugin","nvidia.com/gpu.deploy.gpu-feature-discovery","nvidia.com/gpu.deploy.node-status-exporter","nvidia.com/gpu.deploy.operator-validator"]}',
        nvidia.com/gpu-driver-upgrade-enabled: 'true'}
    spec: {unschedulable: true}
  gpu-2:
    metadata:
      labels: {gpufleet.nvidia/driver-kernel: any, gpufleet.nvidia/driver-os: ubuntu24.04, gpufleet.nvidia/driver-pool: ClusterPolicy,
        nvidia.com/gpu-driver-upgrade-state: pod-restart-required, nvidia.com/gpu.deploy.client: 'true', nvidia.com/gpu.deploy.container-toolkit: 'true',
        nvidia.com/gpu.deploy.dcgm: 'true', nvidia.com/gpu.deploy.dcgm-dra: '', nvidia.com/gpu.deploy.dcgm-exporter: 'true',
        nvidia.com/gpu.deploy.dcgm-exporter-dra: '', nvidia.com/gpu.deploy.device-plugin: 'true', nvidia.com/gpu.deploy.dra-driver: '',
        nvidia.com/gpu.deploy.dra-validator: '', nvidia.com/gpu.deploy.driver: 'true', nvidia.com/gpu.deploy.gpu-feature-discovery: 'true',
        nvidia.com/gpu.deploy.node-status-exporter: 'true', nvidia.com/gpu.deploy.nvsm: '', nvidia.com/gpu.deploy.operator-validator: 'true',
        nvidia.com/gpu.deploy.sandbox-device-plugin: '', nvidia.com/gpu.deploy.sandbox-validator: '', nvidia.com/gpu.deploy.vgpu-device-manager: '',
        nvidia.com/gpu.present: 'true'}
      annotations: {gpufleet.nvidia/labels: 'gpu.deploy.client,gpu.deploy.container-toolkit,gpu.deploy.dcgm,gpu.deploy.dcgm-exporter,gpu.deploy.device-plugin,gpu.deploy.driver,gpu.deploy.gpu-feature-discovery,gpu.deploy.node-status-exporter,gpu.deploy.operator-validator,gpu.present',
        gpufleet.nvidia/upgrade: '{"purpose":"upgrade","since":1798564601,"doomed":["930ce63c-f465-4c79-a177-29de973f41a4","10cc843a-9334-4695-a8de-56d0b3818dac"],"previous":{"pool":"ClusterPolicy","repository":"nvcr.io/nvidia","image":"driver","version":"580.1","kernelModuleType":"auto","usePrecompiled":false}}',
        nvidia.com/gpu-driver-upgrade-enabled: 'true'}
    spec: {unschedulable: true}
  gpu-3:
    metadata:
      labels: {gpufleet.nvidia/driver-kernel: any, gpufleet.nvidia/driver-os: ubuntu24.04, gpufleet.nvidia/driver-pool: ClusterPolicy,
        nvidia.com/gpu.deploy.client: 'true', nvidia.com/gpu.deploy.container-toolkit: 'true', nvidia.com/gpu.deploy.dcgm: 'true',
        nvidia.com/gpu.deploy.dcgm-exporter: 'true', nvidia.com/gpu.deploy.device-plugin: 'true', nvidia.com/gpu.deploy.driver: 'true',
        nvidia.com/gpu.deploy.gpu-feature-discovery: 'true', nvidia.com/gpu.deploy.node-status-exporter: 'true', nvidia.com/gpu.deploy.nvsm: '',
        nvidia.com/gpu.deploy.operator-validator: 'true', nvidia.com/gpu.present: 'true'}
      annotations: {gpufleet.nvidia/labels: 'gpu.deploy.client,gpu.deploy.container-toolkit,gpu.deploy.dcgm,gpu.deploy.dcgm-exporter,gpu.deploy.device-plugin,gpu.deploy.driver,gpu.deploy.gpu-feature-discovery,gpu.deploy.node-status-exporter,gpu.deploy.operator-validator,gpu.present',
        nvidia.com/gpu-driver-upgrade-enabled: 'true'}
    spec: {unschedulable: null}
drivers: {gpu-0: 595.2-ubuntu24.04, gpu-1: 595.2-ubuntu24.04, gpu-2: 595.2-ubuntu24.04, gpu-3: 580.1-ubuntu24.04}
