"""This module names the node labels whose last write times a wait. A list of nodes keeps that write for these alone."""

from __future__ import annotations

from collections.abc import Mapping

MIG_STATE = "nvidia.com/mig.config.state"
UPGRADE_STATE = "nvidia.com/gpu-driver-upgrade-state"
# A deploy label has this in its value while its operand is paused.
PAUSE = "paused-for-"
# With any other value than these, such a label says that something is under way on the node.
_SETTLED_STATES = {MIG_STATE: (None, "success"), UPGRADE_STATE: (None, "", "upgrade-required", "upgrade-done")}


def timed_labels(labels: Mapping[str, str]) -> list[str]:
    """Return the labels of a node for which `Node.write_of` has an answer."""
    keys = [key for key, settled in _SETTLED_STATES.items() if labels.get(key) not in settled]
    if PAUSE in "".join(labels.values()):
        keys += [key for key, value in labels.items() if PAUSE in value]
    return keys
