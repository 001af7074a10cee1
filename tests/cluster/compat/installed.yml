# yamllint disable-file
---
# Release 0.1.0 has installed a driver, the device plugin and the validator.
# record.py wrote this file. Do not edit it.
config_maps:
  certs: {ca.crt: a certificate}
  module: {nvidia.conf: NVreg_EnableGpuFirmware=0}
jobs: {trainer: gpu-3}
writes:
- operation: Apply
  object:
    apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata:
      name: clusterpolicies.nvidia.com
      annotations: {gpufleet.nvidia/version: 0.1.0}
    spec:
      group: nvidia.com
      names: {plural: clusterpolicies, singular: clusterpolicy, kind: ClusterPolicy, listKind: ClusterPolicyList}
      scope: Cluster
      versions:
      - name: v1
        served: true
        storage: true
        subresources:
          status: {}
        additionalPrinterColumns:
        - {name: Status, type: string, jsonPath: .status.state}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
- operation: Update
  object:
    apiVersion: nvidia.com/v1
    kind: ClusterPolicy
    metadata:
      name: cluster-policy
      annotations: {gpufleet.nvidia/namespace: gpu-operator}
      finalizers: [gpufleet.nvidia/teardown]
    spec:
      ccManager: {defaultMode: 'on', enabled: true, hostNetwork: false, image: k8s-cc-manager, imagePullPolicy: IfNotPresent,
        repository: nvcr.io/nvidia/cloud-native, version: v0.4.3}
      cdi: {enabled: true, nriPluginEnabled: false}
      daemonsets:
        priorityClassName: system-node-critical
        rollingUpdate: {maxUnavailable: '1'}
        tolerations:
        - {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}
        updateStrategy: RollingUpdate
      dcgm: {enabled: false, hostNetwork: false, image: dcgm, imagePullPolicy: IfNotPresent, repository: nvcr.io/nvidia/cloud-native,
        version: 4.6.0-1-ubuntu24.04}
      dcgmExporter:
        config: {create: false}
        enablePodLabels: false
        enablePodUID: false
        enabled: false
        hostNetwork: false
        hostPID: false
        hpcJobMapping: {directory: /var/lib/dcgm-exporter/job-mapping, enabled: false}
        image: dcgm-exporter
        imagePullPolicy: IfNotPresent
        repository: nvcr.io/nvidia/k8s
        service: {internalTrafficPolicy: Cluster, type: ClusterIP}
        serviceMonitor: {enabled: true, honorLabels: false, interval: 15s, scrapeTimeout: 10s}
        version: 4.6.0-4.8.3-distroless
      devicePlugin:
        config: {create: false}
        enabled: true
        hostNetwork: false
        image: k8s-device-plugin
        imagePullPolicy: IfNotPresent
        mps: {root: /run/nvidia/mps}
        repository: nvcr.io/nvidia
        version: v0.20.0
      driver:
        certConfig: {name: certs}
        enabled: true
        hostNetwork: false
        image: driver
        imagePullPolicy: IfNotPresent
        kernelModuleConfig: {name: module}
        kernelModuleType: auto
        licensingConfig: {nlsEnabled: true}
        manager: {image: k8s-driver-manager, imagePullPolicy: IfNotPresent, repository: nvcr.io/nvidia/cloud-native, version: v0.12.0}
        rdma: {enabled: false, useHostMofed: false}
        repository: nvcr.io/nvidia
        startupProbe: {failureThreshold: 120, initialDelaySeconds: 60, periodSeconds: 10, timeoutSeconds: 60}
        upgradePolicy:
          autoUpgrade: true
          drain: {deleteEmptyDir: false, enable: false, force: false, timeoutSeconds: 300}
          maxParallelUpgrades: 2
          maxUnavailable: 100%
          podDeletion: {deleteEmptyDir: false, force: false, timeoutSeconds: 300}
          waitForCompletion: {timeoutSeconds: 0}
        useNvidiaDriverCRD: false
        usePrecompiled: false
        version: '580.1'
      gdrcopy: {enabled: false, image: gdrdrv, imagePullPolicy: IfNotPresent, repository: nvcr.io/nvidia/cloud-native, version: v2.6}
      gds: {enabled: false, image: nvidia-fs, imagePullPolicy: IfNotPresent, repository: nvcr.io/nvidia/cloud-native, version: 2.29.4}
      gfd: {enabled: false, hostNetwork: false, image: k8s-device-plugin, imagePullPolicy: IfNotPresent, repository: nvcr.io/nvidia,
        version: v0.20.0}
      hostPaths: {driverInstallDir: /run/nvidia/driver, kubeletRootDir: /var/lib/kubelet, rootFS: /}
      kataManager: {enabled: false, hostNetwork: false, imagePullPolicy: IfNotPresent}
      kataSandboxDevicePlugin: {enabled: true, hostNetwork: false, image: nvidia-sandbox-device-plugin, imagePullPolicy: IfNotPresent,
        repository: nvcr.io/nvidia/cloud-native, version: v0.0.5}
      mig: {strategy: single}
      migManager:
        config: {create: false, default: all-disabled}
        enabled: false
        hostNetwork: false
        image: k8s-mig-manager
        imagePullPolicy: IfNotPresent
        repository: nvcr.io/nvidia/cloud-native
        version: v0.15.0
      nfd:
        enabled: false
        gc:
          dnsPolicy: ClusterFirstWithHostNet
          enable: true
          hostNetwork: false
          interval: 1h
          livenessProbe: {initialDelaySeconds: 10}
          port: 8080
          readinessProbe: {initialDelaySeconds: 5}
          replicaCount: 1
          resources:
            limits: {memory: 1Gi}
            requests: {cpu: 10m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
            runAsNonRoot: true
        image: {pullPolicy: IfNotPresent, repository: registry.k8s.io/nfd/node-feature-discovery, tag: v0.19.0}
        master:
          config:
            extraLabelNs: [nvidia.com]
          dnsPolicy: ClusterFirstWithHostNet
          enable: true
          enableTaints: false
          hostNetwork: false
          port: 8080
          readinessProbe: {failureThreshold: 10}
          replicaCount: 1
          resources:
            limits: {memory: 4Gi}
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
            runAsNonRoot: true
          startupProbe: {failureThreshold: 30}
          tolerations:
          - {effect: NoSchedule, key: node-role.kubernetes.io/control-plane, operator: Equal}
        nodefeaturerules: false
        priorityClassName: system-node-critical
        worker:
          config:
            sources:
              pci:
                deviceClassWhitelist: ['02', '0200', '0207', '0300', '0302']
                deviceLabelFields: [vendor]
          dnsPolicy: ClusterFirstWithHostNet
          enable: true
          hostNetwork: false
          livenessProbe: {initialDelaySeconds: 10}
          mountUsrSrc: false
          port: 8080
          readinessProbe: {failureThreshold: 10, initialDelaySeconds: 5}
          resources:
            limits: {memory: 512Mi}
            requests: {cpu: 5m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
            runAsNonRoot: true
          tolerations:
          - {effect: NoSchedule, key: node-role.kubernetes.io/control-plane, operator: Equal}
          - {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}
          updateStrategy:
            rollingUpdate: {maxUnavailable: 10%}
            type: RollingUpdate
      nodeStatusExporter: {enabled: false, hostNetwork: false, image: gpu-operator, imagePullPolicy: IfNotPresent, repository: nvcr.io/nvidia,
        version: v26.7.0}
      operator: {runtimeClass: nvidia}
      psa: {enabled: false}
      sandboxDevicePlugin: {enabled: true, hostNetwork: false, image: kubevirt-gpu-device-plugin, imagePullPolicy: IfNotPresent,
        repository: nvcr.io/nvidia, version: v1.6.0}
      sandboxWorkloads: {defaultWorkload: container, enabled: false, mode: kubevirt}
      toolkit: {enabled: false, hostNetwork: false, image: container-toolkit, imagePullPolicy: IfNotPresent, installDir: /usr/local/nvidia,
        repository: nvcr.io/nvidia/k8s, version: v1.20.0}
      validator: {hostNetwork: false, image: gpu-operator, imagePullPolicy: IfNotPresent, repository: nvcr.io/nvidia, version: v26.7.0}
      vfioManager:
        driverManager: {image: k8s-driver-manager, imagePullPolicy: IfNotPresent, repository: nvcr.io/nvidia/cloud-native,
          version: v0.12.0}
        enabled: true
        hostNetwork: false
        image: k8s-driver-manager
        imagePullPolicy: IfNotPresent
        repository: nvcr.io/nvidia/cloud-native
        version: v0.12.0
      vgpuDeviceManager:
        config: {default: default}
        enabled: true
        hostNetwork: false
        image: vgpu-device-manager
        imagePullPolicy: IfNotPresent
        repository: nvcr.io/nvidia/cloud-native
        version: v0.5.0
      vgpuManager:
        driverManager: {image: k8s-driver-manager, imagePullPolicy: IfNotPresent, repository: nvcr.io/nvidia/cloud-native,
          version: v0.12.0}
        enabled: false
        hostNetwork: false
        image: vgpu-manager
        imagePullPolicy: IfNotPresent
- operation: Update
  subresource: status
  object:
    apiVersion: nvidia.com/v1
    kind: ClusterPolicy
    metadata: {name: cluster-policy}
    status:
      conditions:
      - {lastTransitionTime: '2026-12-29T17:16:14Z', message: All operands are ready., observedGeneration: 1, reason: Reconciled,
        status: 'True', type: Ready}
      - {lastTransitionTime: '2026-12-29T17:16:14Z', message: '', observedGeneration: 1, reason: Ready, status: 'False', type: Error}
      namespace: gpu-operator
      state: ready
- operation: Apply
  object:
    apiVersion: node.k8s.io/v1
    kind: RuntimeClass
    metadata:
      name: nvidia
      labels: {gpufleet.nvidia/operand: runtime-classes}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
    handler: nvidia
- operation: Apply
  object:
    apiVersion: node.k8s.io/v1
    kind: RuntimeClass
    metadata:
      name: nvidia-cdi
      labels: {gpufleet.nvidia/operand: runtime-classes}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
    handler: nvidia-cdi
- operation: Apply
  object:
    apiVersion: node.k8s.io/v1
    kind: RuntimeClass
    metadata:
      name: nvidia-legacy
      labels: {gpufleet.nvidia/operand: runtime-classes}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
    handler: nvidia-legacy
- operation: Apply
  object:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: nvidia-device-plugin
      labels: {gpufleet.nvidia/operand: device-plugin}
      annotations: {gpufleet.nvidia/subjects: nvidia-device-plugin}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
    subjects:
    - {kind: ServiceAccount, name: nvidia-device-plugin, namespace: gpu-operator}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nvidia-device-plugin}
- operation: Apply
  object:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: nvidia-device-plugin-mps-control-daemon
      labels: {gpufleet.nvidia/operand: mps-identity}
      annotations: {gpufleet.nvidia/subjects: nvidia-device-plugin-mps-control-daemon}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
    subjects:
    - {kind: ServiceAccount, name: nvidia-device-plugin-mps-control-daemon, namespace: gpu-operator}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nvidia-device-plugin-mps-control-daemon}
- operation: Apply
  object:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: nvidia-driver
      labels: {gpufleet.nvidia/operand: driver}
      annotations: {gpufleet.nvidia/subjects: nvidia-driver}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
    subjects:
    - {kind: ServiceAccount, name: nvidia-driver, namespace: gpu-operator}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nvidia-driver}
- operation: Apply
  object:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: nvidia-operator-validator
      labels: {gpufleet.nvidia/operand: validator}
      annotations: {gpufleet.nvidia/subjects: nvidia-operator-validator}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
    subjects:
    - {kind: ServiceAccount, name: nvidia-operator-validator, namespace: gpu-operator}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nvidia-operator-validator}
- operation: Apply
  object:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: nvidia-device-plugin
      labels: {gpufleet.nvidia/operand: device-plugin}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
    rules:
    - verbs: [get, list, watch]
      apiGroups: ['']
      resources: [nodes]
- operation: Apply
  object:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: nvidia-device-plugin-mps-control-daemon
      labels: {gpufleet.nvidia/operand: mps-identity}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
    rules:
    - verbs: [get, list, watch]
      apiGroups: ['']
      resources: [nodes]
- operation: Apply
  object:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: nvidia-driver
      labels: {gpufleet.nvidia/operand: driver}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
    rules:
    - verbs: [get, list]
      apiGroups: [config.openshift.io]
      resources: [clusterversions]
    - verbs: [get, list, watch, patch, update]
      apiGroups: ['']
      resources: [nodes]
    - verbs: [get, list, watch]
      apiGroups: ['']
      resources: [pods]
    - verbs: [create]
      apiGroups: ['']
      resources: [pods/eviction]
    - verbs: [get, list]
      apiGroups: [resource.k8s.io]
      resources: [resourceclaims]
    - verbs: [get]
      apiGroups: [apps]
      resources: [daemonsets]
- operation: Apply
  object:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: nvidia-operator-validator
      labels: {gpufleet.nvidia/operand: validator}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
    rules:
    - verbs: [get, list, watch]
      apiGroups: ['']
      resources: [nodes]
    - verbs: [create, get, list, watch, update, patch, delete]
      apiGroups: [nvidia.com]
      resources: [clusterpolicies/finalizers, nvidiadrivers/finalizers]
- operation: Apply
  object:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata:
      name: nvidia-device-plugin
      namespace: gpu-operator
      labels: {gpufleet.nvidia/operand: device-plugin}
      annotations: {gpufleet.nvidia/subjects: nvidia-device-plugin}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
    subjects:
    - {kind: ServiceAccount, name: nvidia-device-plugin, namespace: gpu-operator}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nvidia-device-plugin}
- operation: Apply
  object:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata:
      name: nvidia-device-plugin-mps-control-daemon
      namespace: gpu-operator
      labels: {gpufleet.nvidia/operand: mps-identity}
      annotations: {gpufleet.nvidia/subjects: nvidia-device-plugin-mps-control-daemon}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
    subjects:
    - {kind: ServiceAccount, name: nvidia-device-plugin-mps-control-daemon, namespace: gpu-operator}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nvidia-device-plugin-mps-control-daemon}
- operation: Apply
  object:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata:
      name: nvidia-driver
      namespace: gpu-operator
      labels: {gpufleet.nvidia/operand: driver}
      annotations: {gpufleet.nvidia/subjects: nvidia-driver}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
    subjects:
    - {kind: ServiceAccount, name: nvidia-driver, namespace: gpu-operator}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nvidia-driver}
- operation: Apply
  object:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata:
      name: nvidia-operator-validator
      namespace: gpu-operator
      labels: {gpufleet.nvidia/operand: validator}
      annotations: {gpufleet.nvidia/subjects: nvidia-operator-validator}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
    subjects:
    - {kind: ServiceAccount, name: nvidia-operator-validator, namespace: gpu-operator}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nvidia-operator-validator}
- operation: Apply
  object:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata:
      name: nvidia-device-plugin
      namespace: gpu-operator
      labels: {gpufleet.nvidia/operand: device-plugin}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
    rules:
    - verbs: [use]
      apiGroups: [security.openshift.io]
      resources: [securitycontextconstraints]
      resourceNames: [privileged]
- operation: Apply
  object:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata:
      name: nvidia-device-plugin-mps-control-daemon
      namespace: gpu-operator
      labels: {gpufleet.nvidia/operand: mps-identity}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
    rules:
    - verbs: [use]
      apiGroups: [security.openshift.io]
      resources: [securitycontextconstraints]
      resourceNames: [privileged]
- operation: Apply
  object:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata:
      name: nvidia-driver
      namespace: gpu-operator
      labels: {gpufleet.nvidia/operand: driver}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
    rules:
    - verbs: [use]
      apiGroups: [security.openshift.io]
      resources: [securitycontextconstraints]
      resourceNames: [privileged]
- operation: Apply
  object:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata:
      name: nvidia-operator-validator
      namespace: gpu-operator
      labels: {gpufleet.nvidia/operand: validator}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
    rules:
    - verbs: [use]
      apiGroups: [security.openshift.io]
      resources: [securitycontextconstraints]
      resourceNames: [privileged]
    - verbs: [create, get, list, watch, update, patch, delete]
      apiGroups: ['']
      resources: [pods]
    - verbs: [get, list, watch]
      apiGroups: [apps]
      resources: [daemonsets]
- operation: Update
  object:
    apiVersion: v1
    kind: ServiceAccount
    metadata:
      name: nvidia-device-plugin
      namespace: gpu-operator
      labels: {gpufleet.nvidia/operand: device-plugin}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
- operation: Update
  object:
    apiVersion: v1
    kind: ServiceAccount
    metadata:
      name: nvidia-device-plugin-mps-control-daemon
      namespace: gpu-operator
      labels: {gpufleet.nvidia/operand: mps-identity}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
- operation: Update
  object:
    apiVersion: v1
    kind: ServiceAccount
    metadata:
      name: nvidia-driver
      namespace: gpu-operator
      labels: {gpufleet.nvidia/operand: driver}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
- operation: Update
  object:
    apiVersion: v1
    kind: ServiceAccount
    metadata:
      name: nvidia-operator-validator
      namespace: gpu-operator
      labels: {gpufleet.nvidia/operand: validator}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
- operation: Apply
  object:
    apiVersion: apps/v1
    kind: DaemonSet
    metadata:
      name: nvidia-device-plugin-daemonset
      namespace: gpu-operator
      labels: {app: nvidia-device-plugin-daemonset, gpufleet.nvidia/operand: device-plugin}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
    spec:
      selector:
        matchLabels: {app: nvidia-device-plugin-daemonset}
      template:
        metadata:
          labels: {app: nvidia-device-plugin-daemonset, gpufleet.nvidia/operand: device-plugin}
        spec:
          volumes:
          - name: run-nvidia-validations
            hostPath: {path: /run/nvidia/validations, type: DirectoryOrCreate}
          - name: var-lib-kubelet-device-plugins
            hostPath: {path: /var/lib/kubelet/device-plugins}
          - name: host-root
            hostPath: {path: /}
          - name: run-nvidia-driver
            hostPath: {path: /run/nvidia/driver, type: DirectoryOrCreate}
          - name: var-run-cdi
            hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}
          - name: run-nvidia-mps
            hostPath: {path: /run/nvidia/mps, type: DirectoryOrCreate}
          - name: run-nvidia-mps-shm
            hostPath: {path: /run/nvidia/mps/shm}
          initContainers:
          - name: toolkit-validation
            image: nvcr.io/nvidia/gpu-operator:v26.7.0
            command:
            - sh
            - -c
            - |
              while [ ! -f /run/nvidia/validations/toolkit-ready ]; do
                echo "Waiting for the validator to write toolkit-ready"
                sleep 5
              done
            - sh
            volumeMounts:
            - {name: run-nvidia-validations, mountPath: /run/nvidia/validations, mountPropagation: HostToContainer}
            imagePullPolicy: IfNotPresent
            securityContext: {privileged: true, runAsUser: 0}
          containers:
          - name: nvidia-device-plugin
            image: nvcr.io/nvidia/k8s-device-plugin:v0.20.0
            command:
            - sh
            - -c
            - |
              while [ ! -f /run/nvidia/validations/driver-ready ]; do
                echo "Waiting for the validator to write driver-ready"
                sleep 5
              done
              cat /run/nvidia/validations/driver-ready
              set -a
              # shellcheck source=/dev/null
              . /run/nvidia/validations/driver-ready
              set +a
              if grep -q '^gdrdrv ' /proc/modules; then
                export GDRCOPY_ENABLED="${GDRCOPY_ENABLED:-true}"
              fi
              if grep -q '^nvidia_fs ' /proc/modules; then
                export GDS_ENABLED="${GDS_ENABLED:-true}" MOFED_ENABLED="${MOFED_ENABLED:-true}"
              fi
              exec "$@"
            - sh
            - nvidia-device-plugin
            env:
            - {name: PASS_DEVICE_SPECS, value: 'true'}
            - {name: FAIL_ON_INIT_ERROR, value: 'true'}
            - {name: DEVICE_ID_STRATEGY, value: uuid}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: all}
            - {name: MPS_ROOT, value: /run/nvidia/mps}
            - {name: DEVICE_LIST_STRATEGY, value: 'cdi-annotations,cdi-cri'}
            - {name: CDI_ANNOTATION_PREFIX, value: cdi.k8s.io/}
            - {name: CDI_ENABLED, value: 'true'}
            - {name: MIG_STRATEGY, value: single}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            volumeMounts:
            - {name: var-lib-kubelet-device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: run-nvidia-validations, mountPath: /run/nvidia/validations}
            - {name: host-root, readOnly: true, mountPath: /host, mountPropagation: HostToContainer}
            - {name: run-nvidia-driver, mountPath: /driver-root, mountPropagation: HostToContainer}
            - {name: var-run-cdi, mountPath: /var/run/cdi}
            - {name: run-nvidia-mps, mountPath: /mps}
            - {name: run-nvidia-mps-shm, mountPath: /dev/shm}
            imagePullPolicy: IfNotPresent
            securityContext: {privileged: true}
          nodeSelector: {nvidia.com/gpu.deploy.device-plugin: 'true'}
          serviceAccountName: nvidia-device-plugin
          tolerations:
          - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          priorityClassName: system-node-critical
          runtimeClassName: nvidia
      updateStrategy:
        type: RollingUpdate
        rollingUpdate: {maxUnavailable: 1}
- operation: Apply
  object:
    apiVersion: apps/v1
    kind: DaemonSet
    metadata:
      name: nvidia-device-plugin-mps-control-daemon
      namespace: gpu-operator
      labels: {app: nvidia-device-plugin-mps-control-daemon, gpufleet.nvidia/operand: device-plugin}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
    spec:
      selector:
        matchLabels: {app: nvidia-device-plugin-mps-control-daemon}
      template:
        metadata:
          labels: {app: nvidia-device-plugin-mps-control-daemon, gpufleet.nvidia/operand: device-plugin}
        spec:
          volumes:
          - name: run-nvidia
            hostPath: {path: /run/nvidia, type: Directory}
          - name: run-nvidia-mps
            hostPath: {path: /run/nvidia/mps, type: DirectoryOrCreate}
          - name: run-nvidia-mps-shm
            hostPath: {path: /run/nvidia/mps/shm}
          initContainers:
          - name: toolkit-validation
            image: nvcr.io/nvidia/gpu-operator:v26.7.0
            command:
            - sh
            - -c
            - |
              while [ ! -f /run/nvidia/validations/toolkit-ready ]; do
                echo "Waiting for the validator to write toolkit-ready"
                sleep 5
              done
            - sh
            volumeMounts:
            - {name: run-nvidia, mountPath: /run/nvidia, mountPropagation: HostToContainer}
            imagePullPolicy: IfNotPresent
            securityContext: {privileged: true, runAsUser: 0}
          - name: mps-control-daemon-mounts
            image: nvcr.io/nvidia/k8s-device-plugin:v0.20.0
            command: [mps-control-daemon, mount-shm]
            volumeMounts:
            - {name: run-nvidia-mps, mountPath: /mps, mountPropagation: Bidirectional}
            imagePullPolicy: IfNotPresent
            securityContext: {privileged: true}
          containers:
          - name: mps-control-daemon-ctr
            image: nvcr.io/nvidia/k8s-device-plugin:v0.20.0
            command: [mps-control-daemon]
            env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: 'compute,utility'}
            - {name: MIG_STRATEGY, value: single}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            volumeMounts:
            - {name: run-nvidia-mps, mountPath: /mps}
            - {name: run-nvidia-mps-shm, mountPath: /dev/shm}
            imagePullPolicy: IfNotPresent
            securityContext: {privileged: true}
          nodeSelector: {nvidia.com/gpu.deploy.device-plugin: 'true', nvidia.com/mps.capable: 'true'}
          serviceAccountName: nvidia-device-plugin
          hostPID: true
          tolerations:
          - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          priorityClassName: system-node-critical
          runtimeClassName: nvidia
      updateStrategy:
        type: RollingUpdate
        rollingUpdate: {maxUnavailable: 1}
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
            - {name: DRIVER_CONFIG_DIGEST, value: aa3f93eb37d045b3}
            volumeMounts:
            - {name: run-nvidia, mountPath: /run/nvidia, mountPropagation: Bidirectional}
            - {name: host-root, readOnly: true, mountPath: /host, mountPropagation: HostToContainer}
            - {name: sys, mountPath: /sys}
            - {name: run-mellanox-drivers, mountPath: /run/mellanox/drivers, mountPropagation: HostToContainer}
            imagePullPolicy: IfNotPresent
            securityContext: {privileged: true}
          containers:
          - name: nvidia-driver-ctr
            image: nvcr.io/nvidia/driver:580.1-ubuntu24.04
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
            - {name: DRIVER_CONFIG_DIGEST, value: aa3f93eb37d045b3}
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
- operation: Apply
  object:
    apiVersion: apps/v1
    kind: DaemonSet
    metadata:
      name: nvidia-operator-validator
      namespace: gpu-operator
      labels: {app: nvidia-operator-validator, app.kubernetes.io/part-of: gpu-operator, gpufleet.nvidia/operand: validator}
      ownerReferences:
      - {apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, controller: true}
    spec:
      selector:
        matchLabels: {app: nvidia-operator-validator, app.kubernetes.io/part-of: gpu-operator}
      template:
        metadata:
          labels: {app: nvidia-operator-validator, app.kubernetes.io/part-of: gpu-operator, gpufleet.nvidia/operand: validator}
        spec:
          volumes:
          - name: run-nvidia-validations
            hostPath: {path: /run/nvidia/validations, type: DirectoryOrCreate}
          - name: host-root
            hostPath: {path: /}
          - name: dev-char
            hostPath: {path: /dev/char}
          - name: run-nvidia-driver
            hostPath: {path: /run/nvidia/driver}
          initContainers:
          - name: gpufleet-await-daemons
            image: nvcr.io/nvidia/gpu-operator:v26.7.0
            command:
            - sh
            - -c
            - |
              while daemons="$(cat /run/nvidia/validations/.driver-daemons-status 2>/dev/null)" && [ "$daemons" != Ready ]; do
                echo "Waiting for the driver's daemons, which say: $daemons"
                sleep 5
              done
            - sh
            env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            volumeMounts:
            - {name: run-nvidia-validations, mountPath: /run/nvidia/validations, mountPropagation: Bidirectional}
            imagePullPolicy: IfNotPresent
            securityContext: {privileged: true, runAsUser: 0}
          - name: driver-validation
            image: nvcr.io/nvidia/gpu-operator:v26.7.0
            command: [sh, -c]
            args: [nvidia-validator]
            env:
            - {name: COMPONENT, value: driver}
            - {name: WITH_WAIT, value: 'true'}
            - name: OPERATOR_NAMESPACE
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
            volumeMounts:
            - {name: host-root, readOnly: true, mountPath: /host, mountPropagation: HostToContainer}
            - {name: dev-char, mountPath: /host-dev-char}
            - {name: run-nvidia-driver, mountPath: /run/nvidia/driver, mountPropagation: HostToContainer}
            - {name: run-nvidia-validations, mountPath: /run/nvidia/validations, mountPropagation: Bidirectional}
            imagePullPolicy: IfNotPresent
            securityContext:
              privileged: true
              seLinuxOptions: {level: s0}
              runAsUser: 0
          - name: toolkit-validation
            image: nvcr.io/nvidia/gpu-operator:v26.7.0
            command: [sh, -c]
            args: [nvidia-validator]
            env:
            - {name: COMPONENT, value: toolkit}
            - {name: WITH_WAIT, value: 'false'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            volumeMounts:
            - {name: run-nvidia-validations, mountPath: /run/nvidia/validations, mountPropagation: Bidirectional}
            imagePullPolicy: IfNotPresent
            securityContext: {privileged: true, runAsUser: 0}
          - name: cuda-validation
            image: nvcr.io/nvidia/gpu-operator:v26.7.0
            command: [sh, -c]
            args: [nvidia-validator]
            env:
            - {name: COMPONENT, value: cuda}
            - {name: WITH_WAIT, value: 'false'}
            - name: NODE_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
            - name: OPERATOR_NAMESPACE
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
            - {name: VALIDATOR_IMAGE, value: 'nvcr.io/nvidia/gpu-operator:v26.7.0'}
            - {name: VALIDATOR_IMAGE_PULL_POLICY, value: IfNotPresent}
            - {name: VALIDATOR_RUNTIME_CLASS, value: nvidia}
            volumeMounts:
            - {name: run-nvidia-validations, mountPath: /run/nvidia/validations, mountPropagation: Bidirectional}
            imagePullPolicy: IfNotPresent
            securityContext: {privileged: true, runAsUser: 0}
          - name: plugin-validation
            image: nvcr.io/nvidia/gpu-operator:v26.7.0
            command: [sh, -c]
            args: [nvidia-validator]
            env:
            - {name: COMPONENT, value: plugin}
            - {name: WITH_WAIT, value: 'false'}
            - name: NODE_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
            - name: OPERATOR_NAMESPACE
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
            - {name: VALIDATOR_IMAGE, value: 'nvcr.io/nvidia/gpu-operator:v26.7.0'}
            - {name: VALIDATOR_IMAGE_PULL_POLICY, value: IfNotPresent}
            - {name: VALIDATOR_RUNTIME_CLASS, value: nvidia}
            - {name: WITH_WORKLOAD, value: 'false'}
            - {name: MIG_STRATEGY, value: single}
            volumeMounts:
            - {name: run-nvidia-validations, mountPath: /run/nvidia/validations, mountPropagation: Bidirectional}
            imagePullPolicy: IfNotPresent
            securityContext: {privileged: true, runAsUser: 0}
          containers:
          - name: nvidia-operator-validator
            image: nvcr.io/nvidia/gpu-operator:v26.7.0
            command: [sh, -c]
            args:
            - |
              echo "This node passed every validation"
              while true; do sleep 86400; done
            volumeMounts:
            - {name: run-nvidia-validations, mountPath: /run/nvidia/validations, mountPropagation: Bidirectional}
            lifecycle:
              preStop:
                exec:
                  command:
                  - sh
                  - -c
                  - |
                    rm -f /run/nvidia/validations/*-ready
                  - sh
            imagePullPolicy: IfNotPresent
            securityContext: {privileged: true, runAsUser: 0}
          nodeSelector: {nvidia.com/gpu.deploy.operator-validator: 'true'}
          serviceAccountName: nvidia-operator-validator
          tolerations:
          - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          priorityClassName: system-node-critical
          runtimeClassName: nvidia
      updateStrategy:
        type: RollingUpdate
        rollingUpdate: {maxUnavailable: 1}
nodes:
  gpu-0:
    metadata:
      labels: {gpufleet.nvidia/driver-kernel: any, gpufleet.nvidia/driver-os: ubuntu24.04, gpufleet.nvidia/driver-pool: ClusterPolicy,
        nvidia.com/gpu.deploy.client: 'true', nvidia.com/gpu.deploy.container-toolkit: 'true', nvidia.com/gpu.deploy.dcgm: 'true',
        nvidia.com/gpu.deploy.dcgm-exporter: 'true', nvidia.com/gpu.deploy.device-plugin: 'true', nvidia.com/gpu.deploy.driver: 'true',
        nvidia.com/gpu.deploy.gpu-feature-discovery: 'true', nvidia.com/gpu.deploy.node-status-exporter: 'true', nvidia.com/gpu.deploy.nvsm: '',
        nvidia.com/gpu.deploy.operator-validator: 'true', nvidia.com/gpu.present: 'true'}
      annotations: {gpufleet.nvidia/labels: 'gpu.deploy.client,gpu.deploy.container-toolkit,gpu.deploy.dcgm,gpu.deploy.dcgm-exporter,gpu.deploy.device-plugin,gpu.deploy.driver,gpu.deploy.gpu-feature-discovery,gpu.deploy.node-status-exporter,gpu.deploy.operator-validator,gpu.present',
        nvidia.com/gpu-driver-upgrade-enabled: 'true'}
    spec: {unschedulable: null}
  gpu-1:
    metadata:
      labels: {gpufleet.nvidia/driver-kernel: any, gpufleet.nvidia/driver-os: ubuntu24.04, gpufleet.nvidia/driver-pool: ClusterPolicy,
        nvidia.com/gpu.deploy.client: 'true', nvidia.com/gpu.deploy.container-toolkit: 'true', nvidia.com/gpu.deploy.dcgm: 'true',
        nvidia.com/gpu.deploy.dcgm-exporter: 'true', nvidia.com/gpu.deploy.device-plugin: 'true', nvidia.com/gpu.deploy.driver: 'true',
        nvidia.com/gpu.deploy.gpu-feature-discovery: 'true', nvidia.com/gpu.deploy.node-status-exporter: 'true', nvidia.com/gpu.deploy.nvsm: '',
        nvidia.com/gpu.deploy.operator-validator: 'true', nvidia.com/gpu.present: 'true'}
      annotations: {gpufleet.nvidia/labels: 'gpu.deploy.client,gpu.deploy.container-toolkit,gpu.deploy.dcgm,gpu.deploy.dcgm-exporter,gpu.deploy.device-plugin,gpu.deploy.driver,gpu.deploy.gpu-feature-discovery,gpu.deploy.node-status-exporter,gpu.deploy.operator-validator,gpu.present',
        nvidia.com/gpu-driver-upgrade-enabled: 'true'}
    spec: {unschedulable: null}
  gpu-2:
    metadata:
      labels: {gpufleet.nvidia/driver-kernel: any, gpufleet.nvidia/driver-os: ubuntu24.04, gpufleet.nvidia/driver-pool: ClusterPolicy,
        nvidia.com/gpu.deploy.client: 'true', nvidia.com/gpu.deploy.container-toolkit: 'true', nvidia.com/gpu.deploy.dcgm: 'true',
        nvidia.com/gpu.deploy.dcgm-exporter: 'true', nvidia.com/gpu.deploy.device-plugin: 'true', nvidia.com/gpu.deploy.driver: 'true',
        nvidia.com/gpu.deploy.gpu-feature-discovery: 'true', nvidia.com/gpu.deploy.node-status-exporter: 'true', nvidia.com/gpu.deploy.nvsm: '',
        nvidia.com/gpu.deploy.operator-validator: 'true', nvidia.com/gpu.present: 'true'}
      annotations: {gpufleet.nvidia/labels: 'gpu.deploy.client,gpu.deploy.container-toolkit,gpu.deploy.dcgm,gpu.deploy.dcgm-exporter,gpu.deploy.device-plugin,gpu.deploy.driver,gpu.deploy.gpu-feature-discovery,gpu.deploy.node-status-exporter,gpu.deploy.operator-validator,gpu.present',
        nvidia.com/gpu-driver-upgrade-enabled: 'true'}
    spec: {unschedulable: null}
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
drivers: {gpu-0: 580.1-ubuntu24.04, gpu-1: 580.1-ubuntu24.04, gpu-2: 580.1-ubuntu24.04, gpu-3: 580.1-ubuntu24.04}
