"""This module runs work that may crash, or hang in the kernel, in a child process."""

from __future__ import annotations

import json
import os
import select
import signal
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import NoReturn, TypeVar

from .base import HostError, Json

# The work calls this with the name of each step before the step, so that an error can name the step.
ReportStep = Callable[[str], None]
# Each value is sent as JSON, so its type must be one that JSON preserves.
_Value = TypeVar("_Value", bound=Mapping[str, object])
Work = Callable[[ReportStep], Iterator[_Value]]


class UnresponsiveError(HostError):
    """The work hung or crashed in one of its steps."""


def run_isolated(work: Work[_Value], timeout: float) -> Iterator[_Value]:
    """Run `work` in a child process and yield its values as they arrive. `timeout` applies to each step."""
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        os.close(reader)
        _run_child(work, writer)
    os.close(writer)
    step = "The first step"
    try:
        for message in _read_messages(reader, timeout):
            if "step" in message:
                step = message["step"]
            elif "value" in message:
                yield message["value"]
            elif "error" in message:
                raise HostError(message["error"])
            elif "bug" in message:
                raise RuntimeError(message["bug"])
            else:
                os.waitpid(child, 0)
                child = 0
                return
        raise UnresponsiveError(f"{step} crashed")
    except TimeoutError:
        raise UnresponsiveError(f"{step} did not return within {timeout:g} s") from None
    finally:
        os.close(reader)
        if child:
            # A process that is stuck in the kernel does not die, so do not wait for it.
            with suppress(OSError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, os.WNOHANG)


def _read_messages(reader: int, timeout: float) -> Iterator[Json]:
    partial_line = b""
    while True:
        if not select.select([reader], [], [], timeout)[0]:
            raise TimeoutError
        chunk = os.read(reader, 65536)
        if not chunk:
            return
        *lines, partial_line = (partial_line + chunk).split(b"\n")
        yield from map(json.loads, lines)


def _run_child(work: Work[_Value], writer: int) -> NoReturn:
    try:
        # SSH stays open for as long as any process holds the module's output.
        null_device = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(null_device, stream)
        with open(writer, "w", buffering=1) as pipe:

            def send(**message: object) -> None:
                pipe.write(json.dumps(message) + "\n")

            try:
                for value in work(lambda step: send(step=step)):
                    send(value=value)
                send(end=True)
            except HostError as error:
                send(error=str(error))
            except Exception:  # noqa: BLE001
                send(bug=traceback.format_exc())
    finally:
        os._exit(0)
