---
minor_changes:
  - >-
    doctor - names a sick GPU with its Xid and NVIDIA's action, from the device plugin, DRA's device taints, the node
    conditions of NVSentinel and EKS, and the hosts' kernel logs. A fatal fault has the reason ``GpuFault``. Its node
    stays ``degraded`` and ``serving`` for as long as it takes jobs.
  - doctor - ``doctor_bundle`` writes an archive for a support case, of bounded size and without secrets.
  - >-
    gpu_facts - ``kernel_log`` has the Xids since the boot. One that still calls for a reset, a reboot or a person is among the
    ``problems``, and in ``conditions`` with the reason ``Xid``.
  - >-
    doctor - a node that offers fewer GPUs than GPU feature discovery has counted is ``degraded``. If that is on purpose,
    label it ``gpufleet.nvidia/ignore-gpu-count=true``.
