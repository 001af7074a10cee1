"""This module defines the settings that the sections of all operands share."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import AfterValidator, Field, model_validator

from .._common.data import Json
from .base import Section
from .pod_patch import validate_affinity, validate_patch
from .pods import EnvVar, PodSecurityContext, Resources, Toleration
from .scalars import Annotations, ImageName, LabelKey, LabelValue, Name, PullPolicy, Repository, Tag, Text, Verbatim

NVIDIA = "nvcr.io/nvidia"
CLOUD_NATIVE = f"{NVIDIA}/cloud-native"
IMAGE_FIELDS = ("repository", "image", "version")

_NAME_REQUIRED = "create: false needs the name of an existing ServiceAccount"


class ServiceAccount(Section):
    """The operand runs as this ServiceAccount. With create: false it is yours, and is never changed or deleted."""

    cel_rules: ClassVar[list[Json]] = [
        {
            "rule": "!has(self.create) || self.create || (has(self.name) && size(self.name) > 0)",
            "message": _NAME_REQUIRED,
        }
    ]

    #: It defaults to the operand's name, such as `nvidia-dcgm-exporter`.
    name: Name = ""
    #: Unset means `true`. With `false`, `name` is required.
    create: bool | None = None
    #: Annotations for a ServiceAccount that the collection creates. A change rolls the operand.
    annotations: Annotations = {}

    @model_validator(mode="after")
    def _require_name_if_not_created(self) -> Self:
        if self.create is False and not self.name:
            raise ValueError(_NAME_REQUIRED)
        return self


def is_full_reference(image: Any) -> bool:
    """Return whether `image` includes a tag or a digest."""
    return isinstance(image, str) and ":" in image.rpartition("/")[2]


@dataclass(frozen=True)
class _Origin:
    """This is what the user's fields added up to. It is not stored, so it does not make two sections differ."""

    reference: str = field(default="", compare=False)


class Image(Section):
    """An image is given as repository, image and version, or as a full reference in image."""

    #: The registry and the path, such as `nvcr.io/nvidia`.
    repository: Repository = ""
    #: The image's name. If it has a tag or a digest, leave out `repository` and `version`.
    image: ImageName = ""
    #: The tag, a digest, or both as `v1@sha256:...`.
    version: Tag = ""
    #: When the kubelet pulls the image.
    image_pull_policy: PullPolicy = "IfNotPresent"
    #: The names of Secrets in the operands' namespace.
    image_pull_secrets: list[Name] = []

    _origin: _Origin = _Origin()

    def fill_in_defaults(self, values: Json) -> Json:
        """Return `values` with defaults, unless they hold a full reference, which excludes repository and version."""
        if is_full_reference(values.get("image")):
            return values
        return super().fill_in_defaults(values)

    @model_validator(mode="after")
    def _reject_mixed_reference(self) -> Self:
        if is_full_reference(self.image) and (self.repository or self.version):
            raise ValueError("image includes a tag or digest, so repository and version must not be set")
        return self

    @property
    def reference(self) -> str:
        if is_full_reference(self.image):
            return self.image
        separator = "@" if self.version.startswith("sha256:") else ":"
        return f"{self.repository}/{self.image}{separator}{self.version}"

    @property
    def replaced_reference(self) -> str:
        """Return the image that this one stands in for, or an empty string."""
        return self._origin.reference

    def in_place_of(self, reference: str) -> Self:
        replacement = self.model_copy()
        replacement._origin = _Origin(reference)
        return replacement


class HelperContainer(Image):
    """This container runs beside the operand's main container."""

    #: Further environment variables.
    env: list[EnvVar] = []


class PodSettings(Section):
    """These settings control where and how an operand's pods run."""

    node_selector: dict[LabelKey, LabelValue] = Field({}, description="A node must also have these labels.")
    tolerations: list[Toleration] = Field([], description="These are added to daemonsets.tolerations.")
    #: The pod's affinity. It restricts the nodes further.
    affinity: Annotated[Verbatim, AfterValidator(validate_affinity)] = {}
    #: This replaces `daemonsets.priorityClassName`.
    priority_class_name: Name = ""
    security_context: Verbatim = Field({}, description="This is merged over the main container's securityContext.")
    #: This replaces `daemonsets.podSecurityContext`.
    pod_security_context: PodSecurityContext | None = None
    pod_patch: Annotated[Verbatim, AfterValidator(validate_patch)] = Field(
        {}, description="This patch is applied to the pod after all other settings."
    )


class OperandSettings(HelperContainer, PodSettings):
    """This operand runs pods."""

    #: Arguments for the operand's program, which no shell reads. The validator is the exception: its `args` are its
    #: script.
    args: list[Text] = []
    resources: Resources = Resources.model_construct()
    #: Run the pod in the node's network.
    host_network: bool = False
    service_account: ServiceAccount = ServiceAccount.model_construct()


class OptionalOperand(OperandSettings):
    """This operand can be disabled."""

    #: With `false`, the operand's pods and their objects are removed.
    enabled: bool = True


class ObjectReference(Section):
    """This refers by name to an object in the operands' namespace."""

    #: The ConfigMap's name.
    name: Name = ""


class Toggle(Section):
    #: Switch it on.
    enabled: bool = False


ImageT = TypeVar("ImageT", bound=Image)


def with_default_image(section: type[ImageT], reference: str, **settings: Any) -> ImageT:
    """Return the default value of a section, given the image reference that the chart uses for it."""
    path, _, version = reference.rpartition(":")
    repository, _, image = path.rpartition("/")
    return section.model_construct(repository=repository, image=image, version=version, **settings)
