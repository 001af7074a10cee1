"""The MIG manager and the MPS daemon restart only where no GPU job runs."""

import json

import pytest

from ..support import DRIVER_ONLY, SLIM, changed, condition_of, pods_by_node

MIG_MANAGER, MPS_DAEMON = "nvidia-mig-manager", "nvidia-device-plugin-mps-control-daemon"
LABELS = {"nvidia.com/mig.capable": "true", "nvidia.com/mps.capable": "true"}


def layouts(index):
    text = f"version: v1\nmig-configs: {{all-disabled: [{{devices: [{index}], mig-enabled: false}}]}}"
    return {
        **DRIVER_ONLY,
        "migManager": {"config": {"name": "layouts", "create": True, "data": {"config.yaml": text}}},
    }


def sharing(replicas, strategy="mps"):
    config = {"version": "v1", "sharing": {strategy: {"resources": [{"name": "nvidia.com/gpu", "replicas": replicas}]}}}
    plugin = {"config": {"name": "plugin", "create": True, "default": "any", "data": {"any": json.dumps(config)}}}
    return {**SLIM, "driver": {"enabled": False}, "devicePlugin": plugin, "gfd": {"enabled": True}}


@pytest.mark.parametrize(("spec", "app"), [(layouts, MIG_MANAGER), (sharing, MPS_DAEMON)])
def test_edit_reaches_idle_nodes_at_once_and_busy_ones_later(lab, api, policy, spec, app):
    lab.add_gpu_nodes(3, labels=LABELS)
    policy(spec=spec(2), wait=True)
    lab.start_job("trainer", "gpu-1")
    before = pods_by_node(api, app)

    preview = policy(spec=spec(4), check=True)
    result = policy(spec=spec(4), wait=True)

    assert (preview["impact"], changed(preview)) == (result["impact"], changed(result))
    assert preview["impact"]["restarts"][app] == 2
    assert "team-a/trainer" in preview["warnings"][0]
    assert (result["ready"], result["warnings"]) == (True, preview["warnings"])
    assert [node for node, uid in pods_by_node(api, app).items() if uid == before[node]] == ["gpu-1"]
    assert not policy()["changed"]

    api.delete_all("Pod", "team-a")
    assert policy(wait=True)["impact"]["restarts"] == {app: 1}
    assert not pods_by_node(api, app).items() & before.items()


def test_on_delete_strategy_leaves_the_pods_on_idle_nodes_too(lab, api, policy):
    lab.add_gpu_nodes(1, labels=LABELS)
    on_delete = {"daemonsets": {"updateStrategy": "OnDelete"}}
    policy(spec=layouts(1) | on_delete, wait=True)
    before = pods_by_node(api, MIG_MANAGER)

    assert policy(spec=layouts(2) | on_delete)["impact"]["restarts"] == {}
    assert pods_by_node(api, MIG_MANAGER) == before


@pytest.mark.parametrize(
    ("edit", "held_operand"),
    [(sharing(2, "timeSlicing"), "device-plugin"), (sharing(2) | {"gfd": {"enabled": False}}, "gfd")],
    ids=["config", "gfd"],
)
def test_mps_is_not_disabled_while_it_has_clients(lab, api, policy, edit, held_operand):
    lab.add_gpu_nodes(1, labels=LABELS)
    policy(spec=sharing(2), wait=True)
    lab.start_job("client", "gpu-0")
    pods = lab.pods()

    held = policy(spec=edit)

    assert "team-a/client" in condition_of(held, "GpusInUse", held_operand)["message"]
    assert lab.pods() == pods
    api.delete_all("Pod", "team-a")
    assert policy(wait=True)["changed"]
