"""What the sections of all operands share."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import AfterValidator, Field, model_validator

from .._common.data import Json
from .base import Section
from .pod_patch import checked_affinity, checked_patch
from .pods import EnvVar, PodSecurityContext, Resources, Toleration
from .scalars import Annotations, ImageName, LabelKey, LabelValue, Name, PullPolicy, Repository, Tag, Text, Verbatim

NVIDIA = "nvcr.io/nvidia"
CLOUD_NATIVE = f"{NVIDIA}/cloud-native"
IMAGE_FIELDS = ("repository", "image", "version")

_NAME_NEEDED = "create: false needs the name of an existing ServiceAccount"


class ServiceAccount(Section):
    """The operand's identity. With create: false, an account of your own, which is never written or deleted."""

    cel_rules: ClassVar[list[Json]] = [
        {"rule": "!has(self.create) || self.create || (has(self.name) && size(self.name) > 0)", "message": _NAME_NEEDED}
    ]

    name: Name = ""
    create: bool | None = None
    annotations: Annotations = {}

    @model_validator(mode="after")
    def _names_a_users_account(self) -> Self:
        if self.create is False and not self.name:
            raise ValueError(_NAME_NEEDED)
        return self


def is_whole_reference(image: Any) -> bool:
    return isinstance(image, str) and ":" in image.rpartition("/")[2]


class Image(Section):
    """An image, as repository/image:version or with the whole reference in image."""

    repository: Repository = ""
    image: ImageName = ""
    version: Tag = ""
    image_pull_policy: PullPolicy = "IfNotPresent"
    image_pull_secrets: list[Name] = []

    def beneath(self, given: Json) -> Json:
        return given if is_whole_reference(given.get("image")) else super().beneath(given)

    @model_validator(mode="after")
    def _is_one_reference(self) -> Self:
        if is_whole_reference(self.image) and (self.repository or self.version):
            raise ValueError("image holds a whole reference, so repository and version must be left out")
        return self

    @property
    def reference(self) -> str:
        if is_whole_reference(self.image):
            return self.image
        separator = "@" if self.version.startswith("sha256:") else ":"
        return f"{self.repository}/{self.image}{separator}{self.version}"


class Helper(Image):
    """A container that runs beside an operand's main one."""

    env: list[EnvVar] = []


class PodSettings(Section):
    """Where an operand's pods run, and how."""

    node_selector: dict[LabelKey, LabelValue] = Field({}, description="Only nodes that also have these labels.")
    tolerations: list[Toleration] = Field([], description="In addition to daemonsets.tolerations.")
    affinity: Annotated[Verbatim, AfterValidator(checked_affinity)] = {}
    priority_class_name: Name = ""
    security_context: Verbatim = Field({}, description="Laid over that of the main container.")
    pod_security_context: PodSecurityContext | None = None
    pod_patch: Annotated[Verbatim, AfterValidator(checked_patch)] = Field({}, description="Laid over the pod, last.")


class Workload(Helper, PodSettings):
    """An operand that runs pods."""

    args: list[Text] = []
    resources: Resources = Resources.model_construct()
    host_network: bool = False
    service_account: ServiceAccount = ServiceAccount.model_construct()


class Component(Workload):
    """An operand that can be switched off."""

    enabled: bool = True


class Named(Section):
    """A ConfigMap in the operands' namespace."""

    name: Name = ""


class Switch(Section):
    enabled: bool = False


ImageT = TypeVar("ImageT", bound=Image)


def shipped(section: type[ImageT], reference: str, **settings: Any) -> ImageT:
    """A section's default, around the image that the chart ships."""
    path, _, version = reference.rpartition(":")
    repository, _, image = path.rpartition("/")
    return section.model_construct(repository=repository, image=image, version=version, **settings)
