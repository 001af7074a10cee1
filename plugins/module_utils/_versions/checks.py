"""This module checks the versions of one node or host. It reads no clock, and runs on a host's Python 3.9."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import date, timedelta

from . import data
from .gpus import GENERATIONS, PROPRIETARY, Gpu, newest_gpu
from .known_issues import KNOWN_ISSUES
from .model import Advice, Reason, Setup, caveat
from .numbers import driver_branch, is_below, numbers_of

# A fleet needs about a quarter of a year to try another branch and roll it out.
_NOTICE = timedelta(days=90)
_TITLES = {"driver": "Driver", "toolkit": "Container toolkit", "dcgm": "DCGM", "exporter": "DCGM exporter"}


def advise(setup: Setup, today: date) -> list[Advice]:
    """Return all advice on the setup, the most urgent first."""
    mismatches = list(gpu_mismatches(setup))
    if any(advice.blocks for advice in mismatches):
        # The node does not get this driver, so nothing else about it matters.
        setup = setup._replace(driver="")
    return [
        *mismatches,
        *_unknown_gpus(setup),
        *_known_issues(setup),
        *downgrade(setup.previous_driver, setup.driver),
        *_security_floors(setup),
        *_end_of_life(setup, today),
    ]


def blocker(setup: Setup) -> Advice | None:
    """Return why the driver cannot run on the GPUs, if that is certain."""
    return next((advice for advice in gpu_mismatches(setup) if advice.blocks), None)


def cuda_major(branch: int) -> int:
    """Return the newest major version of CUDA whose programs run on the branch, or 0 if it is too old for all."""
    return max((major for major, first in data.FIRST_BRANCH_OF_CUDA.items() if branch >= first), default=0)


def gpu_mismatches(setup: Setup) -> Iterator[Advice]:
    """Yield why the driver does not fit the GPUs. A card for the display, beside GPUs that it fits, blocks nothing."""
    branch, modules = driver_branch(setup.driver), setup.kernel_modules
    too_old = [gpu for gpu in setup.gpus if branch > (gpu.generation.last_branch or branch)]
    unfit = [gpu for gpu in setup.gpus if modules and gpu.kernel_modules not in ("", modules) and gpu not in too_old]
    fits_none = bool(branch) and all(gpu in too_old + unfit and gpu.generation.is_confirmed for gpu in setup.gpus)
    lost = [gpu for gpu in too_old if fits_none or gpu.is_product("TESLA")]
    blocks = bool(lost)
    if too_old:
        gpu = newest_gpu(lost or too_old)
        last = gpu.generation.last_branch
        message = f"Driver {setup.driver} cannot run on {gpu.family.title()} GPUs, whose last branch is {last}."
        remediation = f"Use branch {last}." if blocks else "It serves only the other GPUs, so check that those suffice."
        yield Advice(Reason.DRIVER_UNSUPPORTED, message, remediation, blocks)
    cuda = data.CUDA_OF_BRANCH.get(branch, "")
    if too_new := next((gpu.generation for gpu in setup.gpus if is_below(cuda, gpu.generation.first_cuda)), None):
        first = min(other for other, own in data.CUDA_OF_BRANCH.items() if not is_below(own, too_new.first_cuda))
        message = (
            f"Driver {setup.driver} is probably too old for {too_new.name.title()} GPUs, which need CUDA "
            f"{too_new.first_cuda}."
        )
        yield Advice(Reason.DRIVER_UNSUPPORTED, message, f"Use branch {first} or later.")
    if unfit:
        gpu = newest_gpu(unfit)
        name = "GH200" if gpu.is_product("GH200") else gpu.family.title()
        message = f"The {modules} kernel modules cannot drive {name} GPUs, which need the {gpu.kernel_modules} ones."
        message += caveat(gpu.generation.is_confirmed)
        yield Advice(Reason.KERNEL_MODULES_UNSUPPORTED, message, _leave_modules_to_auto(setup), fits_none)
    elif modules == PROPRIETARY and branch >= data.OPEN_ONLY_FROM and not blocks:
        message = f"Branch {branch} has no proprietary kernel modules."
        yield Advice(Reason.KERNEL_MODULES_UNSUPPORTED, message, _leave_modules_to_auto(setup))


def dropped_families(old_driver: str, new_driver: str) -> list[str]:
    """Return the generations of GPUs that the old driver's branch supports, and the new one's does not."""
    old, new = driver_branch(old_driver), driver_branch(new_driver)
    return [name for name, known in GENERATIONS.items() if known.last_branch and 0 < old <= known.last_branch < new]


def _unknown_gpus(setup: Setup) -> Iterator[Advice]:
    if not setup.gpus and (dropped := dropped_families(setup.previous_driver, setup.driver)):
        families = ", ".join(map(str.title, dropped))
        message = f"The GPUs are unknown, and driver {setup.driver} no longer runs on these generations: {families}."
        remediation = "Check the GPUs first, or label each node with its generation, as in nvidia.com/gpu.family=volta."
        yield Advice(Reason.DRIVER_UNSUPPORTED, message, remediation)


def downgrade(old_driver: str, new_driver: str) -> Iterator[Advice]:
    """Yield what the step to an older branch gives up. The drivers of one branch have the same CUDA."""
    old, new = driver_branch(old_driver), driver_branch(new_driver)
    if not 0 < new < old:
        return
    old_cuda, new_cuda = data.CUDA_OF_BRANCH.get(old), data.CUDA_OF_BRANCH.get(new)
    lost = f"CUDA {old_cuda}" if old_cuda else f"the CUDA version of branch {old}"
    message = f"The downgrade from branch {old} to {new} gives up {lost}" + (f" for {new_cuda}." if new_cuda else ".")
    # The CUDA version of a branch comes from third parties.
    message += caveat(is_confirmed=not (old_cuda or new_cuda))
    if cuda_major(old) > cuda_major(new):
        message += f" Programs that were built for CUDA {cuda_major(old)} no longer run."
    else:
        message += " Code that a newer toolkit has built only as PTX may no longer run."
    yield Advice(Reason.CUDA_DOWNGRADE, message, "Check which CUDA your images need first.")


def _leave_modules_to_auto(setup: Setup) -> str:
    return "Set kernelModuleType to auto." if setup.has_driver_container else "Unset driver_kernel_modules."


def _known_issues(setup: Setup) -> Iterator[Advice]:
    for issue in KNOWN_ISSUES:
        if issue.applies(setup):
            message = issue.message.format(**setup._asdict()) + caveat(issue.is_confirmed)
            yield Advice(Reason.KNOWN_ISSUE, message, f"{issue.remediation} Source: {issue.source}.")


def _security_floors(setup: Setup) -> Iterator[Advice]:
    for component, title in _TITLES.items():
        version = getattr(setup, component)
        missed = [
            floor
            for floor in data.SECURITY_FLOORS
            if floor.component == component and is_below(version, floor.first_fixed)
            if component != "driver" or driver_branch(floor.first_fixed) == driver_branch(version)
        ]
        if missed:
            bulletins = " and ".join(sorted({floor.bulletin for floor in missed}))
            message = f"{title} {version} lacks the fixes of NVIDIA's security bulletin {bulletins}."
            message += caveat(any(floor.is_confirmed for floor in missed))
            fixed = max((floor.first_fixed for floor in missed), key=numbers_of)
            yield Advice(Reason.BELOW_SECURITY_FLOOR, message, f"Use {fixed} or later.")


def _end_of_life(setup: Setup, today: date) -> Iterator[Advice]:
    branch = driver_branch(setup.driver)
    end = data.END_OF_LIFE.get(branch)
    if end is None:
        # Branches that the data leaves out have ended too, if they are older than one that is still supported.
        supported = [other for other, its_end in data.END_OF_LIFE.items() if its_end.day and its_end.day >= data.AS_OF]
        if not 0 < branch < min(supported, default=0):
            return
        end = data.EndOfLife(None)
    if end.day is None:
        reason, state = Reason.END_OF_LIFE, "has been superseded, and gets no more fixes"
    elif today > end.day:
        reason, state = Reason.END_OF_LIFE, f"reached its end of life in {end.roughly or _month(end.day)}"
    elif today >= end.day - _NOTICE:
        reason, state = Reason.END_OF_LIFE_NEAR, f"reaches its end of life in {_month(end.day)}"
    else:
        return
    message = f"Driver branch {branch} {state}.{caveat(end.is_confirmed)}"
    yield Advice(reason, message, _lasting_branches(setup.gpus, today))


def _lasting_branches(gpus: Sequence[Gpu], today: date) -> str:
    last = newest_gpu(gpus).generation.last_branch
    lasting = [
        f"{branch} (until {_month(end.day)})"
        for branch, end in sorted(data.END_OF_LIFE.items(), reverse=True)
        if end.day and today < end.day - _NOTICE and branch <= (last or branch)
    ]
    if lasting:
        return f"Move to branch {' or '.join(lasting)}."
    if last:
        return f"No branch after {last} supports these GPUs, so plan to replace them."
    return f"This release knows the branches up to {_month(data.AS_OF)}. Choose a newer one from NVIDIA's driver guide."


def _month(day: date) -> str:
    return f"{day:%B %Y}"
