---
minor_changes:
  - >-
    The cluster modules, an upgrade's plan, the host roles and the doctor give advice on versions. They warn of a driver branch at or
    near its end of life, a version below a security floor and a known bad combination, and a downgrade names the CUDA version that
    it gives up. Plans, the doctor and the roles' results have it as ``advice``. See ``docs/versions.md``.
  - >-
    A node whose GPUs cannot run its pool's driver, such as a V100 with branch 595, keeps its driver and its jobs, and the other nodes
    go on. It has the condition ``DriverUnsupported`` or ``KernelModulesUnsupported``, and the annotation ``gpufleet.nvidia/gpus``.
  - The ``upgrade`` playbook leaves out a host whose GPUs cannot run the driver and fails for it at the end, instead of refusing all hosts.
