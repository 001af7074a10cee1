"""These tests hold back the events of a watch, so that a run's cache lacks a job that the API server has."""

import pytest

from ...lab.api import eventually
from ...lab.proxy import lagging_proxy
from ...sampling import sampled
from ..operators import await_detail
from ..support import before_each_write, cordoned, drivers, jobs
from .upgrades import NEW, OLD, driver_tags, small_spec


def test_job_that_lands_just_before_the_cordon_keeps_its_driver(lab, api, install, policy, upgrade, no_grace_periods):
    install(2, small_spec)
    policy(spec=small_spec(NEW, podDeletion={"timeoutSeconds": 1}))

    with lagging_proxy(lab) as (host, lag):

        def start_job_before_cordon(step):
            # By the second node, the run reads from its cache.
            if step.key.name == "gpu-1" and step.body.get("spec", {}).get("unschedulable"):
                lag.held.add("pods")
                lab.start_job("latecomer", "gpu-1")

        with before_each_write(start_job_before_cordon):
            upgrade.fails("PodWithoutController", host=host)

    assert lag.missed == {"pods"}
    assert drivers(api) == driver_tags(OLD, 2) | driver_tags(NEW, 1)
    assert (jobs(api), cordoned(api)) == ({"team-a/latecomer"}, {"gpu-1"})


def deselect_node(api, name="gpu-1"):
    api.patch("Node", name, {"metadata": {"labels": {"nvidia.com/gpu.deploy.operands": "false"}}})


def delete_policy(api):
    api.delete("ClusterPolicy", "cluster-policy")


def drop_toleration(api):
    api.patch("ClusterPolicy", "cluster-policy", {"spec": {"daemonsets": {"tolerations": []}}})


@pytest.mark.parametrize("remove_driver", sampled([delete_policy, deselect_node, drop_toleration]))
def test_operator_takes_no_driver_from_a_job_that_its_cache_lacks(lab, api, install, operator, remove_driver):
    spot = [{"key": "spot", "operator": "Exists"}]
    install(2, lambda version: small_spec(version) | {"daemonsets": {"tolerations": spot}})
    api.patch("Node", "gpu-1", {"spec": {"taints": [{"key": "spot", "effect": "NoExecute"}]}})

    with lagging_proxy(lab) as (host, lag):
        running = operator(host=host)
        # From here on, it watches the pods.
        deselect_node(api, "gpu-0")
        eventually(lambda: drivers(api).keys() == {"gpu-1"}, "the idle node to lose its driver")
        lag.held.add("pods")
        lab.start_job("latecomer", "gpu-1", tolerations=spot)
        remove_driver(api)
        await_detail(api, "GpusInUse")
        running.stop()

    assert lag.missed == {"pods"}
    assert drivers(api).keys() == {"gpu-1"}
