"""These tests check the live reads of the plans for the operands, and those that any plan gets."""

from dataclasses import replace

from plugins.module_utils._controllers.common.live_reads import with_live_reads
from plugins.module_utils._engine.cache_guard import with_cache_guard
from plugins.module_utils._engine.plan import Plan, delete_step, patch_step, status_step
from plugins.module_utils._fleet.live_reads import pods_on
from plugins.module_utils._k8s.cache.cache import Cache
from plugins.module_utils._k8s.cache.store import Store, Stores
from plugins.module_utils._k8s.kinds import CLAIM, CONFIG_MAP, CONTROLLER_REVISION, DAEMON_SET, NODE, POD, Key
from plugins.module_utils._k8s.snapshot import EmptySnapshot, Query
from plugins.module_utils._k8s.views import manifest, view_of

DEPLOY_LABEL = "nvidia.com/gpu.deploy.driver"


def stored(kind, name, namespace="", **fields):
    return view_of(manifest(kind, name, namespace, **fields).with_metadata(uid=name, resourceVersion="1"))


def reads_of(*steps):
    return with_live_reads(Plan(list(steps)), EmptySnapshot()).live_reads


def test_claims_of_the_listed_pods_are_read_after_them():
    spec = {"nodeName": "n0", "resourceClaims": [{"resourceClaimName": "shared"}, {"resourceClaimTemplateName": "t"}]}
    pod = stored(POD, "job", "team", spec=spec, status={"resourceClaimStatuses": [{"resourceClaimName": "own"}]})
    stores = [Store(Query(POD)), Store(Query(CLAIM))]
    for store, items in zip(stores, ([pod], []), strict=True):
        store.replace([{"metadata": {"resourceVersion": "1"}, "items": items}])
        store.mark_current()
    planner = with_cache_guard(lambda *_: Plan(live_reads=[pods_on("n0"), pods_on("n1")]), client=None)

    plan = planner(Cache(Stores(stores), EmptySnapshot).snapshot(), None, {})

    assert plan.live_reads[2:] == [Key(CLAIM, "team", "own"), Key(CLAIM, "team", "shared")]


def test_only_a_label_that_takes_pods_off_a_node_has_them_listed():
    node = stored(NODE, "n0", labels={DEPLOY_LABEL: "true"}, status={})

    def relabel(labels):
        return patch_step(node, node.with_metadata(labels=labels), "")

    assert reads_of(relabel({DEPLOY_LABEL: None})) == [pods_on("n0")]
    assert reads_of(relabel({"nvidia.com/gpu.deploy.dcgm": "true"})) == []
    assert reads_of(status_step(node, {})) == []


def test_pod_is_restarted_only_after_its_template_and_its_node_have_been_read():
    owner = {"kind": "DaemonSet", "name": "mps", "uid": "1", "controller": True}
    pod = stored(POD, "mps-x", "ns", labels={"controller-revision-hash": "abc"}, spec={"nodeName": "n0"})

    assert reads_of(delete_step(pod.with_metadata(ownerReferences=[owner]), "")) == [
        Key(DAEMON_SET, "ns", "mps"),
        Key(CONTROLLER_REVISION, "ns", "mps-abc"),
        Key(NODE, "", "n0"),
        pods_on("n0"),
    ]


def test_write_of_a_daemon_set_reads_its_config_maps_and_no_pod():
    pod_spec = {"containers": [], "volumes": [{"name": "config", "configMap": {"name": "plugin-config"}}]}
    live = stored(DAEMON_SET, "plugin", "ns", spec={"template": {"spec": pod_spec}})

    step = replace(patch_step(live, live, ""), restarts=3)

    assert reads_of(step) == [live.key, Key(CONFIG_MAP, "ns", "plugin-config")]
