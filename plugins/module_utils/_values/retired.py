"""This module lists the fields that earlier ClusterPolicy CRDs and charts had, and that today's CRD lacks."""

from __future__ import annotations

from .yaml_file import Location

# This maps the end of a field's path to the explanation in its warning.
_RETIRED_FIELDS = {
    ("driver", "rollingUpdate"): "driver.upgradePolicy decides how many nodes are upgraded at once",
    ("driver", "use_ocp_driver_toolkit"): "use operator.use_ocp_driver_toolkit",
    ("repoConfig", "destinationDir"): "the directory follows from the node's system",
    ("operator", "migStrategy"): "use mig.strategy",
    ("env", "valueFrom"): "the GPU Operator left such a variable empty too. Use podPatch, or driver.secretEnv",
}


def retirement_note(location: Location) -> str:
    """Return what takes the place of the retired field at `location`, or "" if no such field ever existed."""
    path = tuple(key for key in location if isinstance(key, str))
    return next((note for ending, note in _RETIRED_FIELDS.items() if path[-len(ending) :] == ending), "")
