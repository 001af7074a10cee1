---
minor_changes:
  - >-
    A node whose GPUs cannot run its pool's driver only gets a warning if it has the label ``nvidia.com/gpu-driver-upgrade.skip`` and
    its driver works.
  - >-
    Before an upgrade to a branch that drops a generation of GPUs, NFD's NodeFeature is read for each node whose labels do not name
    its GPUs. Nodes that stay unknown get a warning.
bugfixes:
  - >-
    The ``driver`` role refuses a driver only if none of the host's GPUs can run it, and a Kepler card beside newer GPUs no longer
    makes branch 470 the default.
  - The PCI ids ``1725``, ``172e`` and ``172f`` count as Pascal, and those of Fermi and older GPUs no longer count as Kepler.
