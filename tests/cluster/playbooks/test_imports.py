"""Ansible compiles what a task imports for each run, so a run with nothing to do must leave most features alone."""

import json
import sys

from ...lab import ansible
from ..support import Module

IDLE_RUN = """
import json, sys
from plugins.module_utils._ansible.argument_specs import RESOURCE_ARGS, validate_arguments
from plugins.module_utils._ansible.entry import run_task
from plugins.module_utils._common.context import TaskContext
from plugins.modules import cluster_policy

params = validate_arguments(RESOURCE_ARGS, json.loads(sys.argv[1]), "cluster_policy")
result = run_task(cluster_policy.load_task, params, TaskContext())
print(json.dumps([result, [name.removeprefix("plugins.module_utils.") for name in sys.modules]]))
"""
UNUSED = (
    "_airgap",
    "_controllers.common.teardown",
    "_controllers.dra",
    "_controllers.takeover",
    "_fleet.gpu_faults",
    "_health.doctor.diagnosis",
    "_host",
    "_k8s.cache",
    "_manager",
    "_operands.dra.controller",
    "_operands.dra.kubelet_plugin",
    "_rollout.budget",
    "_rollout.drain",
    "_rollout.forecast",
    "_rollout.gpu_rollout.failures",
    "_rollout.gpu_rollout.holds",
    "_rollout.pod_lister",
    "_rollout.state_machine",
    "_values.config_maps",
    "_values.wrappers",
)


def test_run_with_nothing_to_do_imports_no_feature_that_it_does_not_use(lab, tmp_path):
    values = tmp_path / "values.yaml"
    values.write_text("driver: {upgradePolicy: {maxParallelUpgrades: 2}}")
    lab.add_gpu_nodes(1)
    Module("cluster_policy", lab)(src=str(values))

    run = ansible.run(sys.executable, "-c", IDLE_RUN, json.dumps({"kubeconfig": lab.kubeconfig, "src": str(values)}))

    assert run.returncode == 0, run.stdout
    result, imported = json.loads(run.stdout)
    assert (result["changed"], result["ready"]) == (False, True)
    assert "_controllers.policy.planner" in imported
    assert [name for name in imported if name.startswith(UNUSED)] == []
