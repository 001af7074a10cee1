---
minor_changes:
  - The plan of an upgrade takes less than half the CPU on a large fleet, and a run with nothing to do imports less code.
