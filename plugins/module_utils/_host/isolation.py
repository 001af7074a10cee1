"""Runs work that may hang in the kernel, or crash, in a process of its own."""

from __future__ import annotations

import json
import os
import select
import signal
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NoReturn

from .base import HostError, Json

# Called with the name of each step before it is taken.
Announce = Callable[[str], None]
Work = Callable[[Announce], Iterator[Json]]


class NoAnswer(HostError):
    """The work hung or crashed in one of its steps."""


def isolated(work: Work, timeout: float) -> Iterator[Json]:
    """What `work` yields, as it comes. `timeout` is for each step."""
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        os.close(reader)
        _serve(work, writer)
    os.close(writer)
    step = "The first step"
    try:
        for message in _messages(reader, timeout):
            if "step" in message:
                step = message["step"]
            elif "value" in message:
                yield message["value"]
            elif "refusal" in message:
                raise HostError(message["refusal"])
            elif "bug" in message:
                raise RuntimeError(message["bug"])
            else:
                os.waitpid(child, 0)
                child = 0
                return
        raise NoAnswer(f"{step} crashed")
    except TimeoutError:
        raise NoAnswer(f"{step} did not return within {timeout:g} s") from None
    finally:
        os.close(reader)
        if child:
            # One that is stuck in the kernel does not die, so it is not waited for.
            with suppress(OSError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, os.WNOHANG)


def _messages(reader: int, timeout: float) -> Iterator[Json]:
    rest = b""
    while True:
        if not select.select([reader], [], [], timeout)[0]:
            raise TimeoutError
        chunk = os.read(reader, 65536)
        if not chunk:
            return
        *lines, rest = (rest + chunk).split(b"\n")
        yield from map(json.loads, lines)


def _serve(work: Work, writer: int) -> NoReturn:
    try:
        # SSH stays open for as long as any process holds the module's output.
        nothing = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(nothing, stream)
        with open(writer, "w", buffering=1) as pipe:

            def send(**message: object) -> None:
                pipe.write(json.dumps(message) + "\n")

            try:
                for value in work(lambda step: send(step=step)):
                    send(value=value)
                send(end=True)
            except HostError as error:
                send(refusal=str(error))
            except Exception:  # noqa: BLE001
                send(bug=traceback.format_exc())
    finally:
        os._exit(0)
