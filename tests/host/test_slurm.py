"""These tests read lines as Slurm prints them. The molecule scenario `rollouts` runs the real programs."""

import pytest

from plugins.module_utils._host.base import HostError
from plugins.module_utils._host.commands import CommandResult
from plugins.module_utils._host.rollout import slurm


@pytest.fixture
def programs(monkeypatch):
    """Return what each program prints. The key `updates` collects the arguments of scontrol."""
    printed = {"sinfo": "", "squeue": "", "updates": []}

    def try_run(program, *arguments, **_):
        if program == "scontrol":
            printed["updates"].append(arguments[2:])
        output = printed.get(program, "")
        return (
            CommandResult(1, "", "Unable to contact slurm controller")
            if output is None
            else CommandResult(0, output, "")
        )

    monkeypatch.setattr(slurm, "try_run", try_run)
    return printed


@pytest.mark.parametrize(
    ("hostlist", "names"),
    [
        ("", []),
        ("gpu-1,gpu-10", ["gpu-1", "gpu-10"]),
        ("gpu[08-10,12],login", ["gpu08", "gpu09", "gpu10", "gpu12", "login"]),
        ("r[1-2]-n[9-10]", ["r1-n9", "r1-n10", "r2-n9", "r2-n10"]),
    ],
)
def test_a_hostlist_is_expanded(hostlist, names):
    assert list(slurm.expand_hostlist(hostlist)) == names


def test_a_node_has_the_jobs_that_still_hold_it(programs):
    programs["sinfo"] = "".join(
        f"gpu{number}   |{state}   |Unknown |(null) |none  \n" for number, state in [(1, "mixed"), (10, "idle")] * 2
    )
    programs["squeue"] = (
        "7|ada|RUNNING|100|900|13:20|gpu[1-2]|gres/gpu:h100:8|train | eval\n"
        "8|ada|SUSPENDED|100|31536100|UNLIMITED|gpu1|N/A|shell\n"
        "9|ada|COMPLETED|100|200|13:20|gpu10|N/A|old\n"
    )

    nodes = slurm.read_nodes(["gpu1", "gpu10", "unknown"])

    assert {name: node["is_busy"] for name, node in nodes.items()} == {"gpu1": True, "gpu10": False}
    assert nodes["gpu1"]["jobs"] == [
        {"id": "7", "user": "ada", "name": "train | eval", "gpus": 8, "start": 100, "end": 900},
        {"id": "8", "user": "ada", "name": "shell", "gpus": 0, "start": 100, "end": None},
    ]


@pytest.mark.parametrize(
    ("state", "reason", "is_drained", "is_resumed"),
    [
        ("allocated", "none", True, False),
        ("idle", "gpufleet: upgrade", True, False),
        ("idle+drain", "gpufleet: upgrade", False, True),
        ("down+drain", "gpufleet: upgrade failed", True, True),
        ("idle+drain", "bad fan | see gpufleet: upgrade", False, False),
        ("down+drain+not_responding", "gpufleet: upgrade : Not responding", True, True),
        ("idle+drain", "gpufleet: upgrade failed, sent back", False, False),
        ("down", "Not responding", False, False),
    ],
)
def test_only_our_own_drain_is_changed_or_lifted(programs, state, reason, is_drained, is_resumed):
    programs["sinfo"] = f"gpu1 |{state} |100 |gpu:8 |{reason} \n"
    node = slurm.read_nodes(["gpu1"])["gpu1"]

    slurm.drain("gpu1", node, "upgrade")
    slurm.resume("gpu1", node)

    wanted = {"State=DRAIN": is_drained, "State=RESUME": is_resumed}
    assert [update[0] for update in programs["updates"]] == [name for name, is_sent in wanted.items() if is_sent]


def test_a_controller_that_does_not_answer_is_not_taken_for_an_empty_queue(programs):
    programs.update(sinfo="gpu1|idle+drain|100|(null)|gpufleet: upgrade\n", squeue=None)
    with pytest.raises(HostError, match="squeue"):
        slurm.read_nodes(["gpu1"])
