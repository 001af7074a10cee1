"""This module builds Kubernetes Events."""

from __future__ import annotations

from collections.abc import Set
from datetime import datetime

from .._common.data import checksum, compact
from .._common.secrets import redact
from .._common.times import timestamp
from .._k8s.kinds import EVENT
from .._k8s.names import EVENTS_NAMESPACE
from .._k8s.objects import Manifest, Owner
from .._k8s.views import manifest

_MAX_MESSAGE_LENGTH = 1024


def build_event(
    about: Manifest, event_type: str, reason: str, message: str, now: datetime, **fields: object
) -> Manifest:
    """Return an Event of the object. Pass it through `publishable` before it is sent."""
    # The name sorts the Events of one second by their time.
    name = f"gpufleet.{int(now.timestamp() * 1e6):x}.{checksum([about.name, reason, message])[:8]}"
    return manifest(
        EVENT,
        name,
        about.namespace or EVENTS_NAMESPACE,
        labels=None,
        annotations=None,
        involvedObject=Owner.of(about).plain_reference | compact(namespace=about.namespace),
        type=event_type,
        reason=reason,
        message=message,
        firstTimestamp=timestamp(now),
        lastTimestamp=timestamp(now),
        count=1,
        **fields,
    )


def publishable(event: Manifest, secrets: Set[str]) -> Manifest:
    """The message is cut only after it is redacted, since a secret that is cut in two would not be found."""
    return Manifest(event, message=redact(event["message"], secrets)[:_MAX_MESSAGE_LENGTH])
