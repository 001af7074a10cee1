---
minor_changes:
  - >-
    The doctor gives every wait a limit. A pod, a pause, a MIG layout or an upgrade that has passed it, or whose Warning event keeps
    repeating, makes its node ``broken`` instead of ``starting``. Each node in the result has the ``container`` of its cause.
  - >-
    The doctor names the root cause and quotes its event, and its next steps give the setting or the command. It has the new links
    ``gpu`` and ``mig``. A node is ``off`` while it is quarantined, cordoned by NVSentinel or being removed by an autoscaler.
  - >-
    The modules that wait, and a resource's status, name each node that is not ready once, with the doctor's cause. They wait for a
    node whose MIG layout is pending or has left it without GPUs, and no longer for one that an autoscaler is removing.
  - >-
    A node that the doctor called ``healthy`` is now ``degraded``, and so fails ``doctor_fail_if_broken``, if a monitor or its kernel's log
    reports a GPU's fault, its NFD worker is not ready, or an operand such as the exporter is paused. It is still ``serving``.
  - >-
    In the doctor's result, a node whose MIG layout is being applied, or whose validator has yet to see the GPUs that it offers, is
    ``starting``. One that a failed layout has left without GPUs has the link ``mig``. One whose GPUs cannot run its driver is ``broken``.
  - >-
    The doctor's ``link`` is that of the root cause. A GPU's fatal fault comes before a failed operand, and has the link ``allocatable`` or
    ``gpu``. A failed operand comes before a GPU that is withheld without a fatal fault. A cordoned node that has a lesser fault is
    still ``off``, with the fault's link instead of ``node``.
  - With the DRA driver, the doctor's ``allocatable`` leaves out the devices that a taint keeps from claims.
bugfixes:
  - >-
    The doctor no longer calls a node ``broken`` for containers that a reboot has ended, for an exit from before the earlier operands
    were ready, or for a pod that is preempting others. It no longer blames the validator for the device plugin.
  - The doctor no longer calls a node ``broken`` while its host's driver is being validated, or its plugin has just started.
security_fixes:
  - An event or a container's message that a result, a status or the operator's log quotes no longer keeps the query of a signed URL.
