"""These tests run the inventory plugin through ansible-inventory."""

import json

import pytest

from ...lab import ansible
from ...lab.control_plane import reserve_port
from ...lab.machines import add_node
from ..support import DRIVER_ONLY


def unwrap_unsafe(mapping):
    return mapping.get("__ansible_unsafe", mapping)


@pytest.fixture
def inventory(lab, collections, tmp_path):
    def inventory(text, *arguments, **variables):
        (tmp_path / "lab.gpufleet.yml").write_text(text)
        command = ("ansible-inventory", "-i", "lab.gpufleet.yml", "--list", "--output", "out.json", *arguments)
        variables = {"KUBECONFIG": lab.kubeconfig, "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true", **variables}
        process = ansible.run(*command, cwd=tmp_path, collections=collections, **variables)
        if process.returncode:
            return " ".join(process.stdout.split())
        assert "WARNING" not in process.stdout, process.stdout
        return json.loads((tmp_path / "out.json").read_text(), object_hook=unwrap_unsafe)

    return inventory


def groups(listed):
    return {name: group["hosts"] for name, group in listed.items() if "hosts" in group}


def test_the_example_groups_the_gpu_nodes(api, policy, pool, collections, inventory):
    gfd = {"nvidia.com/gpu.product": "NVIDIA-GB200", "nvidia.com/gpu.clique": "7b968a6d-c8aa.32766"}
    add_node(api, "gpu-0", labels={**gfd, "team": "a", "nvidia.com/cuda.driver-version.full": "570.86.10"})
    add_node(api, "gpu-1", labels={"nvidia.com/cuda.driver-version.full": "580.95.05"}, os_id="rhel", os_version="9.6")
    add_node(api, "cpu-0", gpus=0)
    api.patch("Node", "gpu-0/status", {"status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.7"}]}})
    policy(spec={**DRIVER_ONLY, "driver": {"useNvidiaDriverCRD": True}})
    pool(name="big", spec={"version": "595.91.07", "nodeSelector": {"team": "a"}}, wait=True)
    api.patch("Node", "gpu-1", {"spec": {"unschedulable": True}})
    api.label("gpu-1", {"nvidia.com/gpu-driver-upgrade-state": "upgrade-failed"})

    listed = inventory(ansible.documentation("gpufleet.nvidia.nodes", collections, "inventory")["examples"])

    groups_of_first = "gpu_product_NVIDIA_GB200 gpu_driver_595_91_07 gpu_pool_big gpu_clique_7b968a6d_c8aa_32766"
    assert groups(listed) == {
        "gpu_nodes": ["gpu-0", "gpu-1"],
        **{name: ["gpu-0"] for name in (*groups_of_first.split(), "os_ubuntu24_04", "in_service")},
        **{name: ["gpu-1"] for name in ("gpu_driver_580_95_05", "gpu_upgrade_failed", "os_rhel9")},
    }
    first, second = listed["_meta"]["hostvars"].values()
    assert (first["ansible_host"], first["ansible_user"]) == ("192.0.2.7", "ubuntu")
    assert "ansible_host" not in second
    assert first["gpufleet_node"]["labels"]["team"] == "a"


def test_the_cache_saves_all_requests_and_is_not_used_for_another_cluster(lab, api, inventory, tmp_path):
    add_node(api, "gpu-0")
    text = f"""
        plugin: gpufleet.nvidia.nodes
        cache: true
        cache_plugin: ansible.builtin.jsonfile
        cache_connection: {tmp_path / "cache"}
        api_key: "{{{{ lookup('env', 'TOKEN') }}}}"
        ca_cert: {lab.plane.ca_file}
        api_timeout: 1
    """
    login = {"TOKEN": lab.plane.tokens["gpufleet"], "K8S_AUTH_HOST": lab.plane.host}
    assert groups(inventory(text, **login)) == {"gpu_nodes": ["gpu-0"]}
    add_node(api, "gpu-1")

    with lab.audit() as requests:
        assert groups(inventory(text, **login)) == {"gpu_nodes": ["gpu-0"]}

    assert requests == []
    assert not any(login["TOKEN"] in file.read_text() for file in (tmp_path / "cache").iterdir())
    unreachable = f"https://127.0.0.1:{reserve_port()}"
    # A run that fails returns its output. A run that used the cache would return the inventory.
    assert unreachable in inventory(text, **login | {"K8S_AUTH_HOST": unreachable})
    assert groups(inventory(text, "--flush-cache", **login)) == {"gpu_nodes": ["gpu-0", "gpu-1"]}


def test_a_misspelt_option_is_refused(inventory):
    assert "contxt" in inventory("{plugin: gpufleet.nvidia.nodes, contxt: other}")
