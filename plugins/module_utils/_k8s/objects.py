"""This module defines Manifest, the typed view that every Kubernetes object is read through."""

from __future__ import annotations

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from .._common.credentials import mask_credentials
from .._common.data import Json, checksum, compact, dig, merged
from .kinds import DRA_VERSIONS, KINDS, NAMESPACE, Key, Kind
from .names import OPERAND_LABEL
from .pod_spec import PodSpec


class OwnerReference(dict[str, Any]):
    """An entry of `metadata.ownerReferences` reads as empty and false where there is no such owner."""

    @property
    def kind(self) -> str:
        return str(self.get("kind", ""))

    @property
    def name(self) -> str:
        return str(self.get("name", ""))

    @property
    def uid(self) -> str:
        return str(self.get("uid", ""))


class StatusCondition(dict[str, Any]):
    """An entry of `status.conditions` reads as empty where the object does not have it."""

    @property
    def status(self) -> str:
        return str(self.get("status", ""))

    @property
    def is_true(self) -> bool:
        return self.status == "True"

    @property
    def reason(self) -> str:
        return str(self.get("reason", ""))

    @property
    def message(self) -> str:
        return str(self.get("message", ""))

    @property
    def quotable_message(self) -> str:
        """Another program has written the message, so it may hold a credential."""
        return mask_credentials(self.message)

    @property
    def changed_at(self) -> datetime | None:
        timestamp = self.get("lastTransitionTime")
        return datetime.fromisoformat(timestamp) if timestamp else None


class Manifest(dict[str, Any]):
    """A Kubernetes object is its JSON, with typed properties for reading it.

    It stays a dict so that it can be patched, compared and sent as it is. Objects from one list share their equal
    parts, so never change one in place: `with_metadata` and `merged` return copies.
    """

    __slots__ = ()

    @property
    def kind(self) -> Kind:
        kind = KINDS[self["kind"]]
        return kind.with_version(self["apiVersion"]) if kind.api_version in DRA_VERSIONS else kind

    @property
    def key(self) -> Key:
        return Key(self.kind, self.namespace, self.name)

    @property
    def name(self) -> str:
        return str(self["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self["metadata"].get("namespace", ""))

    @property
    def qualified_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def is_stored(self) -> bool:
        """Only the API server gives an object a UID."""
        return "uid" in self["metadata"]

    @property
    def uid(self) -> str:
        return str(self["metadata"]["uid"])

    @property
    def resource_version(self) -> int:
        """Among the objects of one kind, a later write has a higher version."""
        return int(self["metadata"]["resourceVersion"])

    @property
    def generation(self) -> int:
        return int(self["metadata"]["generation"])

    @property
    def created_at(self) -> datetime:
        return datetime.fromisoformat(self["metadata"]["creationTimestamp"])

    @property
    def is_terminating(self) -> bool:
        return "deletionTimestamp" in self["metadata"]

    @property
    def finalizers(self) -> list[str]:
        return self["metadata"].get("finalizers") or []

    @property
    def labels(self) -> dict[str, str]:
        return self["metadata"].get("labels") or {}

    @property
    def annotations(self) -> dict[str, str]:
        return self["metadata"].get("annotations") or {}

    @property
    def managed_fields(self) -> list[Json]:
        return dig(self, "metadata", "managedFields") or []

    def json_annotation(self, key: str) -> Json:
        """Return the mapping in an annotation. One that is absent or was damaged by hand reads as empty."""
        try:
            value = json.loads(self.annotations.get(key, "{}"))
        except ValueError:
            return {}
        return value if isinstance(value, dict) else {}

    @property
    def operand(self) -> str:
        """Return the name of the operand that the object is labelled with, or an empty string."""
        return self.labels.get(OPERAND_LABEL, "")

    @property
    def controller(self) -> OwnerReference:
        return OwnerReference(next((owner for owner in self._owner_references if owner.get("controller")), {}))

    @property
    def namespace_owner(self) -> Json | None:
        """Return the reference to the operands' Namespace, which is the second owner of our objects.

        The garbage collector keeps an object that has a living owner. So no way of deleting a ClusterPolicy takes a
        driver from under its jobs, and only our teardown removes it.
        """
        for owner in self._owner_references if self.operand else ():
            if owner["kind"] == NAMESPACE.name and not owner.get("controller"):
                return owner
        return None

    @property
    def owners(self) -> list[OwnerReference]:
        """Return the owner references other than `namespace_owner`."""
        namespace_owner = self.namespace_owner
        return [OwnerReference(owner) for owner in self._owner_references if owner is not namespace_owner]

    @property
    def _owner_references(self) -> list[Json]:
        return self["metadata"].get("ownerReferences") or []

    def condition(self, condition_type: str) -> StatusCondition:
        conditions = dig(self, "status", "conditions") or []
        return StatusCondition(next((entry for entry in conditions if entry["type"] == condition_type), {}))

    @property
    def has_finished(self) -> bool:
        """A pod or a Job has finished when it will run nothing more."""
        if dig(self, "status", "phase") in ("Succeeded", "Failed"):
            return True
        return self.condition("Complete").is_true or self.condition("Failed").is_true

    @property
    def pod_spec(self) -> PodSpec:
        """Return the spec of a pod, or of the pod template of anything that creates pods."""
        spec = dig(self, "spec", "jobTemplate", "spec") or self["spec"]
        return PodSpec(dig(spec, "template", "spec") or spec)

    def with_metadata(self, **patch: object) -> Self:
        """Return a copy with a merge patch applied to its metadata. Empty fields are dropped, as the server does."""
        return type(self)({**self, "metadata": compact(**merged(self["metadata"], patch))})

    def without_finalizer(self, finalizer: str) -> Self:
        return self.with_metadata(finalizers=[name for name in self.finalizers if name != finalizer])


def files_of(config_map: Json) -> dict[str, str]:
    return {**config_map.get("binaryData", {}), **config_map.get("data", {})}


@dataclass(frozen=True)
class Owner:
    """An owner is the object that our objects name in their owner references."""

    api_version: str
    kind: str
    name: str
    uid: str
    # Objects that it owns get this as their second owner. See Manifest.namespace_owner.
    namespace_owner: Owner | None = None

    @classmethod
    def of(cls, obj: Manifest) -> Owner:
        # In check mode an owner may not be stored yet, and its UID still has to differ from all others.
        uid = obj.uid if obj.is_stored else f"00000000-0000-0000-0000-{checksum([obj['kind'], obj.name])[:12]}"
        return cls(obj["apiVersion"], obj["kind"], obj.name, uid)

    @property
    def plain_reference(self) -> Json:
        """Return a reference that does not make this owner the controller."""
        return {"apiVersion": self.api_version, "kind": self.kind, "name": self.name, "uid": self.uid}

    @property
    def reference(self) -> Json:
        return {**self.plain_reference, "controller": True}

    @property
    def references(self) -> list[Json]:
        if self.namespace_owner:
            return [self.reference, self.namespace_owner.plain_reference]
        return [self.reference]

    def controls(self, obj: Manifest) -> bool:
        return obj.controller.uid == self.uid

    def owns(self, obj: Manifest) -> bool:
        """An object needs both our label and the reference: labels get copied, and others attach objects to owners."""
        return self.controls(obj) and bool(obj.operand)

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"
