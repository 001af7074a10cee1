"""This module defines the GPURollout, which records one change while it reaches the nodes of a pool."""

from __future__ import annotations

from datetime import datetime
from functools import cached_property
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from .._common.data import Json
from .base import Section
from .driver import UpgradePolicy, Waves
from .scalars import Count, IntOrPercent, LabelKey, SelectorText, Text, Verbatim, matching
from .schedule import FreezeText, TimeSpan, WindowText

Action = Literal["ContainerDriver", "HostDriver", "Maintenance"]
State = Literal["running", "paused", "aborted"]
Phase = Literal["Pending", "Progressing", "Soaking", "Paused", "Halted", "Aborted", "Complete"]
# A host outside Kubernetes goes by its name in the inventory, which can be any text.
NodeName = Text


def _validate_timestamp(text: str) -> str:
    datetime.fromisoformat(text)
    return text


Timestamp = Annotated[
    Text,
    matching("[-0-9]{10}T[:0-9]{8}Z", "a time such as 2027-03-01T12:00:00Z", 20),
    AfterValidator(_validate_timestamp),
]


class DriverVersion(Section):
    """This is a driver as a spec describes it, or the work that a playbook does on hosts."""

    checksum: Text = Field("", description="Drivers with the same checksum install the same.")
    #: The driver's version, or a name for the work on hosts.
    version: Text = ""
    settings: Verbatim = Field({}, description="These are the driver's fields of the ClusterPolicy or NVIDIADriver.")


class PolicyOverrides(Section):
    """For this rollout, these fields replace those of the pool's upgradePolicy."""

    #: It replaces `topologyKey`.
    topology_key: LabelKey | None = None
    #: It replaces `waves`.
    waves: Waves | None = None
    #: It replaces `soak`.
    soak: TimeSpan | None = None
    #: It replaces `maxFailures`.
    max_failures: IntOrPercent | None = None
    #: It replaces `windows`.
    windows: list[WindowText] | None = None
    #: It replaces `freezes`.
    freezes: list[FreezeText] | None = None

    def dump(self) -> Json:
        """An empty list is kept, since it overrides the policy's list."""
        return {str(type(self).model_fields[name].alias): value for name, value in self._given.items()}

    def applied_to(self, policy: UpgradePolicy) -> UpgradePolicy:
        return policy.model_copy(update=self._given) if self._given else policy

    def updated_with(self, newer: PolicyOverrides) -> PolicyOverrides:
        return self.model_copy(update=newer._given)

    @property
    def _given(self) -> Json:
        return {name: value for name, value in self if value is not None}


class Approval(Section):
    """The rollout takes no other node, and evicts no other job, than those of this plan."""

    created_at: Timestamp = Field("", description="The plan was made at this time.")
    #: The approved nodes.
    nodes: list[Text] = []
    jobs: list[Text] = Field([], description="Each is a checksum of a job's name and of the UID of one of its owners.")
    replicas: list[Text] = Field(
        [], description="Each is a checksum of an owner's name, and up to how many of its pods are approved, as 1f2e:4."
    )

    @cached_property
    def node_names(self) -> frozenset[str]:
        return frozenset(self.nodes)

    @cached_property
    def job_ids(self) -> frozenset[str]:
        return frozenset(self.jobs)

    @cached_property
    def replicas_by_owner(self) -> dict[str, int]:
        entries = (entry.partition(":") for entry in self.replicas)
        return {owner: int(count) for owner, _, count in entries if count.isdecimal()}


class GpuRolloutSpec(Section):
    """A GPURollout brings one change to the nodes of one pool."""

    state: State = Field("running", description="Set this to pause, resume or abort the rollout.")
    accepted_failures: list[NodeName] = Field([], description="The failures of these nodes do not halt the rollout.")
    action: Action = Field("ContainerDriver", description="Only a playbook advances a HostDriver or a Maintenance.")
    pool: Text = Field("", description="This is the name of an NVIDIADriver, or ClusterPolicy for the policy's driver.")
    #: The driver, or the work on hosts, that the nodes are to get.
    target: DriverVersion = DriverVersion.model_construct()
    pool_generation: Count = Field(
        0, description="The target is stored once the generations of the pool and its policy add up to this."
    )
    last_good: DriverVersion | None = Field(None, description="Most of the outdated nodes ran this driver.")
    target_deployed_at: Timestamp = Field(
        "", description="This is set if nodes had the target before the rollout existed."
    )
    node_selector: SelectorText = Field("", description="Only these nodes and the canaries start.")
    reverts_pods_since: Timestamp = Field("", description="Only nodes whose driver pod is no older than this start.")
    canary: list[NodeName] = Field([], description="These nodes must validate before any other starts.")
    order: list[NodeName] = Field([], description="These nodes start first, in this order.")
    rollback: bool = Field(False, description="If true, the last good driver is stored again when the rollout halts.")
    overrides: PolicyOverrides = PolicyOverrides.model_construct()
    approved_plan: Approval | None = None
    host_checks: list[Text] = Field([], description="Each host must pass the upgrade_health_checks of these names.")
    playbook_run: Text = Field("", description="Only this run of a playbook may work on the hosts.")


class NodeReference(Section):
    #: The node's name.
    name: NodeName
    #: Its UID, which tells it from a later node of that name.
    uid: Text = ""


class StartedNode(NodeReference):
    #: When it started.
    started_at: Timestamp


class NodeFailure(Section):
    #: The node's name.
    node: NodeName
    #: The node's UID.
    uid: Text = ""
    #: When it failed.
    failed_at: Timestamp
    #: The cause.
    message: Text = ""
    #: The next step.
    remediation: Text = ""
    #: The pod that failed, if there is one.
    pod: Text = ""
    had_validated: bool = Field(False, description="Such a failure counts until it is accepted, even if it heals.")
    is_of_other_pool: bool = Field(False, description="The node is a canary that has failed in another pool's rollout.")
    download_checksum: Text = Field(
        "", description="A node is tried again when this checksum of the download settings changes."
    )


class InterruptedJob(Section):
    #: The job's namespace.
    namespace: Text
    #: Its kind.
    kind: Text
    #: Its name.
    name: Text
    uid: Text = Field("", description="This is the start of the job's UID, if it has one.")
    #: How often the rollout has interrupted it.
    count: Count = 1
    #: When it last did.
    interrupted_at: Timestamp
    pods: list[Text] = Field([], description="These are the starts of the UIDs of the pods that are yet to be evicted.")
    size: Count = Field(0, description="The job had this many GPU pods.")


class GpuRolloutStatus(Section):
    """The status is the rollout's memory. It lists the nodes that are in progress or in trouble, and hosts."""

    #: Where the rollout stands.
    phase: Phase = "Pending"
    #: What it is doing or waiting for.
    message: Text = ""
    #: The upgraded nodes and the total, such as `3/10`.
    progress: Text = ""
    upgraded: Count = Field(0, description="This many nodes have had their driver replaced, and have validated.")
    remaining: Count = Field(0, description="This many nodes in the scope have yet to start.")
    #: This many outdated nodes are outside `nodeSelector`.
    out_of_scope: Count = 0
    #: These nodes have started, and have not returned to service.
    in_progress: list[StartedNode] = []
    unhealthy: list[NodeReference] = Field([], description="These were upgraded, and are no longer ready.")
    #: These nodes have failed.
    failures: list[NodeFailure] = []
    #: These jobs have been evicted, and are not evicted again beyond `maxInterruptions`.
    interrupted_jobs: list[InterruptedJob] = []
    due_hosts: list[NodeName] = Field([], description="A playbook has chosen these hosts, and has yet to do its work.")
    done_hosts: list[NodeName] = Field([], description="The playbook has done its work on these hosts.")
    unwatched_hosts: list[NodeName] = Field([], description="These had a fault before the work, which is not to blame.")
    sick_nodes: list[NodeName] = Field([], description="These had a fatal GPU fault before they got the driver.")
    first_node: NodeName = Field("", description="Until a node has succeeded, only this one is drained.")
    nodes_in_finished_waves: Count = Field(0, description="This many nodes were in the waves that have ended.")
    canaries_passed: bool = Field(False, description="The canaries in other pools have validated, and have soaked.")
    #: When the present soak began.
    soaking_since: Timestamp = ""
    node_seconds: Count = Field(0, description="The upgraded nodes took this long, all added up.")
    #: When the first node started.
    started_at: Timestamp = ""
    halted_at: Timestamp = Field("", description="This is set while failures stop the rollout, whatever its state.")
    finished_at: Timestamp = Field("", description="Once this is set, the rollout no longer governs any node.")

    @property
    def total(self) -> int:
        return self.upgraded + len(self.in_progress) + self.remaining
