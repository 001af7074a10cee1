---
breaking_changes:
  - >-
    A task refuses an unknown key that is meant to switch the driver or the toolkit off, such as ``driver.enable``, even with
    ``strict=false``. It also refuses settings under a resource's ``metadata``. Both used to be left out, which could deploy a driver.
    Correct the key or the indentation that the message names. A spec that is stored already stays in force.
bugfixes:
  - A misspelt ``driver.enabled`` in the chart's values is no longer taken for ``driver.nvidiaDriverCRD.enabled``.
  - The errors for a dotted key, a ``Chart.yaml`` and values with the wrong indentation name the cause.
