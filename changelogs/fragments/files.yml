---
minor_changes:
  - >-
    ``src`` finds the chart's release in the files of Fleet, Helmfile, Kustomize, Cluster API, Crossplane, an Argo CD ApplicationSet,
    an Ansible task and similar tools, and reads a ConfigMap of values.
  - The keys of every chart since v1.7, and of its ClusterPolicy, are accepted. A retired one gives a warning if it is set.
  - A few top-level values that resemble none of the chart's give a warning, and are no longer refused.
  - A release that pins another chart by a range, such as ``22.9.x`` or ``<25``, gives the warning that the defaults differ.
breaking_changes:
  - >-
    Values that cannot be read are refused, even with ``strict=false``, where the defaults used to take their place and could deploy
    a driver. That includes a release of a chart in a directory of your own, and values under an unknown key. Give the output of
    ``helm get values``, or one file with all the values.
  - >-
    A task refuses a ConfigMap of its spec that the device plugin, the MIG manager or the DCGM exporter would reject, and a ``default``
    that names no entry. Correct what the message names. A spec that is stored already stays in force, with a warning.
