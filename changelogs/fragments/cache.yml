---
minor_changes:
  - >-
    The operator, and a ``driver_upgrade``, ``gpu_node`` or quarantine that waits, read the cluster from a cache that
    watches feed. They no longer list nodes and pods for each step or for other tools' writes, and after a restart of
    the API server they list each kind once.
  - >-
    The operator runs a module only if something that it reads has changed. An edit of the spec is no longer delayed by
    a busy cluster, or by the check of the fleet.
