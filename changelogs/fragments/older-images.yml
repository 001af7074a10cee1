---
minor_changes:
  - Every image that a chart from v24.9.0 on deploys gets the pod that it needs, with CDI on or off. See ``docs/older-images.md``.
    If you pin such an image, its pod may be replaced once. The pods of the default images do not change.
breaking_changes:
  - A pinned image that is too old for its pod, or for CDI, is refused. A stored spec with one is still reconciled, but the run fails.
    The error names the oldest version that works. Raise or remove the pin, or set ``cdi.enabled`` to ``false`` where the error offers that.
bugfixes:
  - An earlier name of an image without a version, such as ``gpu-operator-validator``, or an earlier version without its name,
    no longer gives an image that NVIDIA has not published. A stored spec with such an image now runs the published one.
