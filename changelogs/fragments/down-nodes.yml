minor_changes:
  - >-
    ``operands_max_unready``, and the option ``max_unready`` of ``cluster_policy``, ``gpu_cluster``, ``nvidia_driver`` and
    ``driver_upgrade``, let a run succeed while a few nodes are down. The run lists them.
bugfixes:
  - A dead node no longer stops the update of an operand on all other nodes.
