---
major_changes:
  - A takeover keeps every version and setting that your file does not name, also on later runs. ``operands_reset_defaults``,
    and the modules' option ``reset_defaults``, move them to the collection's defaults.
breaking_changes:
  - A takeover with a file no longer gives the collection's defaults to what the file leaves out. To get them, run the file once
    with ``operands_reset_defaults=true``.
  - "``state: released`` switches ``autoUpgrade`` off in the resources that it releases. Its summary has the commands that switch
    it on again, and the one that starts the GPU Operator, which used to be a warning."
bugfixes:
  - After ``released``, the returning GPU Operator restarts no driver and evicts no job. The preview says what it will roll.
  - "``helm upgrade`` and ``helm uninstall`` work after ``released``, with Helm 3 and 4."
  - A takeover accepts v25.3 with GDRCopy or GDS, v24.9 with ``useOpenKernelModules``, and a node in mid-upgrade. A refusal for
    another driver names the field that differs.
  - Pools from before v26.7 keep the ``upgradePolicy`` that they had from the ClusterPolicy.
  - The preview of a takeover names the pods of the MIG manager that restart.
  - A ComputeDomain without ``numNodes`` becomes ready on a cluster that has NVIDIA's CRD.
  - "``driver.nvidiaDriverCRD.nodeSelector`` restricts a new pool of the chart's, as in the charts before v26.7."
