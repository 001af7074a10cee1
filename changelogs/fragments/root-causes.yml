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
bugfixes:
  - The doctor no longer calls a node ``broken`` while its host's driver is being validated, or its plugin has just started.
security_fixes:
  - An event or a container's message that a result, a status or the operator's log quotes no longer keeps the query of a signed URL.
