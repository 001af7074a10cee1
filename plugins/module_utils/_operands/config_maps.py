"""This module builds the ConfigMaps that the spec defines. Several operands may read one, so they are separate."""

from __future__ import annotations

from .._api.cluster_policy import ClusterPolicySpec
from .base.operand import Facts, Operand
from .base.resources import config_map

CONFIG_MAPS = "config-maps"


def config_maps(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    return Operand(CONFIG_MAPS, [config_map(name, facts, data) for name, data in spec.defined_config_maps.items()])
