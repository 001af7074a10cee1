"""These tests kill a run after each of its writes in turn, and check that the next run finishes the work."""

from functools import partial
from itertools import count

import pytest

from ...lab.api import eventually
from ...sampling import sampled
from ..support import EXPORTER, FEW_OPERANDS, OWNED_KINDS, cut_short, ours, replaced

# Together, the slices cover every cut point.
SLICES = 6
SMALL = {**FEW_OPERANDS, "driver": {}, "nfd": {}}
EDITED = {
    **SMALL,
    "daemonsets": {"labels": {"team": "a"}},
    "nfd": {"master": {"labels": {"team": "a"}}, "gc": {"enable": False}},
    "dcgmExporter": {
        "serviceAccount": {"name": "metrics"},
        "config": {"name": "list", "create": True, "data": "DCGM_FI_DEV_GPU_TEMP, gauge, Temperature"},
    },
}


def cluster_state(api):
    """Return the cluster state that must be the same whether or not a run was killed."""
    objects = {}
    for kind in (*OWNED_KINDS, "Node", "ClusterPolicy"):
        for obj in api.list(kind, labels="" if kind in ("Node", "ClusterPolicy") else "gpufleet.nvidia/operand"):
            content = {part: obj.get(part) for part in ("rules", "subjects", "data")}
            content["spec"] = None if kind == "Service" else obj.get("spec")
            objects[kind, obj["metadata"]["name"]] = (content, obj["metadata"].get("labels"))
    return objects


def cut_points(index):
    return count(index + 1, SLICES)


@pytest.mark.parametrize("index", sampled(range(SLICES)))
def test_install_and_uninstall(lab, api, policy, index):
    lab.add_gpu_nodes(1, discovered=False)
    install, uninstall = partial(policy, spec=SMALL, wait=True), partial(policy, state="absent", wait=True)
    bare = cluster_state(api)
    install()
    complete = cluster_state(api)
    uninstall()

    for writes in cut_points(index):
        was_cut = cut_short(install, writes)
        install()
        assert cluster_state(api) == complete, f"install cut after {writes} writes"
        was_cut |= cut_short(uninstall, writes)
        uninstall()
        assert cluster_state(api) == bare, f"uninstall cut after {writes} writes"
        if not was_cut:
            break
    assert writes > len(complete)


@pytest.mark.parametrize("index", sampled(range(SLICES)))
def test_edit_and_its_reversal(lab, api, policy, index):
    lab.add_gpu_nodes(1, discovered=False)
    edits = [partial(policy, spec=spec, wait=True) for spec in (EDITED, SMALL)]
    edits[1]()
    expected = []
    for edit in edits:
        edit()
        expected.append(cluster_state(api))

    for writes in cut_points(index):
        was_cut = False
        for edit, wanted in zip(edits, expected, strict=True):
            before = {name: uid for name, uid in lab.pods().items() if "-gc-" not in name}
            was_cut |= cut_short(edit, writes)
            edit()
            assert cluster_state(api) == wanted, f"cut after {writes} writes"
            assert replaced(before, lab.pods()) == {EXPORTER: 1}, f"cut after {writes} writes"
        if not was_cut:
            break
    assert writes > 15


@pytest.mark.thorough
def test_every_operand_on_a_bare_cluster_one_write_a_run(lab, api, policy):
    """Each run is killed after its first write, so a new run has to resume from every intermediate state."""
    for name in api.names("CustomResourceDefinition"):
        api.delete("CustomResourceDefinition", name)
    eventually(lambda: not api.names("CustomResourceDefinition"))
    lab.add_gpu_nodes(1, discovered=False)
    spec = {"dcgm": {"enabled": True}, "nodeStatusExporter": {"enabled": True}}

    runs = next(run for run in range(500) if not cut_short(partial(policy, spec=spec, wait=True), 1))

    assert runs > len(ours(api)) > 70
    assert not policy(spec=spec)["changed"]

    assert any(not cut_short(partial(policy, state="absent", wait=True), 1) for _ in range(500))
    assert cluster_state(api).keys() == {("Node", "gpu-0")}
