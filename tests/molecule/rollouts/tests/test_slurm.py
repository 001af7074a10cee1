import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from ....lab.api import eventually
from ....lab.guide import Guide
from ....lab.hosts.packages import DEFAULT, NEW
from ....lab.hosts.slurm import start_cluster
from ...support import LAB, Machine, check_host_output, inventory, play, play_failing

# This job holds GPU 0 open until it is told to end, and leaves a file if nothing has killed it.
_JOB = "exec 3</dev/nvidia0; read line </tmp/end; touch /tmp/finished"


@pytest.fixture(scope="module")
def hosts():
    machines = [Machine("slurm-a"), Machine("slurm-b")]
    start_cluster(machines)
    return machines


def slurm_states(controller):
    rows = controller.run("sinfo -h -N -p gpu -O 'StateComplete:50|,Reason:200'").splitlines()
    states = ([field.strip() for field in row.split("|", 1)] for row in rows)
    return [reason if "drain" in state else "" for state, reason in states]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("guide")


@pytest.fixture(scope="module")
def guide(directory):
    (directory / "hosts").symlink_to(inventory())
    settings = {"collections": os.environ["ANSIBLE_COLLECTIONS_PATH"], "ANSIBLE_CONFIG": os.environ["ANSIBLE_CONFIG"]}
    return Guide("docs/guides/hosts-and-slurm.md", directory, KUBECONFIG=os.devnull, **settings)


def test_the_guide_takes_bare_hosts_to_cuda(hosts, guide):
    check_host_output(guide.run("nvidia.hosts --check"))
    assert [host.loaded_version for host in hosts] == ["", ""]
    check_host_output(guide.run("nvidia.hosts"))
    assert [(host.loaded_version, host.sentinel) for host in hosts] == [(DEFAULT, "Ready\n")] * 2


def test_an_upgrade_waits_for_a_running_job_and_reboots_only_where_it_must(hosts, guide, directory):
    busy, idle = hosts
    busy.run(f"mkfifo /tmp/end; sbatch --chdir=/tmp --nodelist={busy.name} --job-name=train --time=90 --wrap='{_JOB}'")
    eventually(lambda: busy.run("squeue -h -o %T") == "RUNNING", "the job to start")
    idle.run(f"touch {LAB}/stuck")
    check_host_output(guide.run("upgrade_plan_out=plan.json"))
    plan = json.loads((directory / "plan.json").read_text())
    (job,) = plan["jobs"]
    assert (job["name"], job["nodes"], job["outcome"]) == ("train[1]", [busy.name], "waitedFor")
    assert job["ends_at"] == busy.run("date -u -d $(squeue -h -o %e) +%FT%TZ")
    assert ([node["name"] for node in plan["nodes"]], slurm_states(busy)) == ([idle.name, busy.name], ["", ""])

    with ThreadPoolExecutor() as pool:
        run = pool.submit(guide.run, "upgrade_plan=plan.json")
        try:
            eventually(lambda: run.done() or slurm_states(busy)[0], "the drain of the busy host", 400)
            assert (slurm_states(busy), busy.loaded_version, idle.loaded_version) == (
                ["gpufleet: upgrade", ""],
                DEFAULT,
                NEW,
            )
        finally:
            busy.run("echo 1<>/tmp/end")
        check_host_output(run.result())
    assert (busy.has("/tmp/finished"), busy.loaded_version, busy.sentinel) == (True, NEW, "Ready\n")
    assert ([host.lab.boots for host in hosts], slurm_states(busy)) == ([1, 2], ["", ""])


def test_maintain_reboots_a_host_once_and_resumes_it(hosts, guide):
    check_host_output(guide.run("maintain_reboot=true"))
    assert ([host.lab.boots for host in hosts], slurm_states(hosts[0])) == ([1, 3], ["", ""])
    guide.finish()


def test_a_host_whose_driver_does_not_load_is_rolled_back_and_halts_the_other(hosts):
    canary, other = hosts
    canary.write(f"{LAB}/unloadable", f"{DEFAULT}\n")
    output = play_failing(
        "upgrade", driver_version=DEFAULT, upgrade_canary=canary.name, upgrade_serial=2, upgrade_rollback=True
    )
    assert output.count("could not insert") == 2
    assert output.count_of("failed") == {"localhost": 0, canary.name: 1, other.name: 0}
    assert ([host.loaded_version for host in hosts], canary.sentinel, slurm_states(canary)) == (
        [NEW, NEW],
        "Ready\n",
        ["", ""],
    )
    assert json.loads(other.run("cat /var/lib/gpufleet-rollouts.json"))["rollouts"][-1]["status"]["phase"] == "Halted"
    assert not canary.has("/var/lib/gpufleet-upgrade.json")


def test_maintenance_leaves_an_admins_drain_and_the_doctor_shows_it(hosts, tmp_path):
    controller, drained = hosts
    controller.run(f"scontrol update NodeName={drained.name} State=DRAIN Reason='bad fan'")
    # The quotes and the dollar sign must reach the program as they are.
    check = {"name": "note", "command": ["sh", "-c", 'printf %s "$1" >/root/checked', "sh", "it's $HOME"]}
    play("maintain", f"--limit={drained.name}", maintain_mig_config="all-1g.10gb", upgrade_health_checks=[check])
    assert (drained.run("cat /root/checked"), slurm_states(controller)) == ("it's $HOME", ["", "bad fan"])
    assert "1g.10gb" in drained.run("cat /etc/gpufleet/mig.json")

    play("doctor", doctor_json=str(tmp_path / "fleet.json"))
    nodes = json.loads((tmp_path / "fleet.json").read_text())["nodes"]
    assert [(node["name"], node["state"], node["driver"], node["slurm"]) for node in nodes] == [
        (controller.name, "healthy", NEW, {"state": "idle", "reason": ""}),
        (drained.name, "off", NEW, {"state": "idle+drain", "reason": "bad fan"}),
    ]


def test_a_quarantine_works_through_another_host_outlasts_an_upgrade_and_restores_the_admins_drain(hosts, tmp_path):
    controller, sick = hosts
    controller.run(f"scontrol update NodeName={sick.name} State=RESUME")
    controller.run(f"sbatch --chdir=/tmp --nodelist={sick.name} --job-name=long --wrap='sleep 900'")
    eventually(lambda: controller.run("squeue -h -o %T") == "RUNNING", "the job to start")
    controller.run(f"scontrol update NodeName={sick.name} State=DRAIN Reason='bad fan'")
    # This inventory gives the host a connection that fails.
    (tmp_path / "down.ini").write_text(f"{sick.name} ansible_ssh_executable=/bin/false\n")
    down, node = f"--inventory={tmp_path}/down.ini", {"quarantine_nodes": sick.name}
    why = {"quarantine_reason": "it's {{ $HOME }}\né=|", "awx_user_name": "alice"}
    reason = "gpufleet: quarantined by alice: it's {{ $HOME }} é=| [was: bad fan]"

    assert "long[" in play("quarantine", down, "--check", quarantine_drain=True, **node, **why)
    assert slurm_states(controller) == ["", "bad fan"]
    play("quarantine", down, quarantine_drain=True, **node, **why)
    assert slurm_states(controller) == ["", reason]
    eventually(lambda: controller.run("squeue -h -o %T") == "PENDING", "the job to be requeued")
    assert not play("quarantine", **node, **why).changed

    assert "quarantined by alice since" in play("upgrade", down, driver_version=NEW)
    failing = [{"name": "burn", "command": ["false"]}]
    assert "burn" in play_failing("quarantine", quarantine_state="released", upgrade_health_checks=failing, **node)
    assert slurm_states(controller) == ["", reason]
    play("quarantine", quarantine_state="released", **node)
    assert slurm_states(controller) == ["", "bad fan"]
