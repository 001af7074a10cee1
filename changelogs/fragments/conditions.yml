---
minor_changes:
  - >-
    The cluster modules, ``gpu_facts``, the ``operands`` role and the published outcomes have ``conditions``, which give each wait,
    blocker and failure with a ``reason`` for programs. The doctor's nodes and causes have a ``reason``, and a resource's status has ``details``.
  - Messages and task names use the terms of Kubernetes and Ansible. If you pass one of our task names to ``--start-at-task``, look it up again.
  - >-
    A message about an object, operand or node has a colon after its name, as in ``driver: 2/3, waiting for gpu-1``. If a playbook
    matches such text, test the ``reason`` in ``conditions`` instead.
  - The collection keeps no bytecode cache of its own. You can delete ``~/.cache/gpufleet/bytecode``.
  - The first run of the ``sentinel`` role restarts ``gpufleet-sentinel.service``, which says ``NotReady`` for a moment. No driver or job is affected.
breaking_changes:
  - The ``hosts`` option of ``fleet_info`` needs facts from this release's ``gpu_facts``. If you take them from a fact cache, gather them again.
