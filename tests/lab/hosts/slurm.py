"""This module joins test hosts into a cluster of Debian's real Slurm. The first host is its controller too."""

from ..api import eventually
from .roots import call

_CONFIG = """\
ClusterName=lab
SlurmctldHost={controller}({address})
AuthType=auth/none
CredType=cred/none
SlurmUser=slurm
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld/slurmctld.pid
MessageTimeout=3
SchedulerParameters=batch_sched_delay=0
{nodes}
PartitionName=gpu Nodes=ALL Default=YES
PartitionName=debug Nodes=ALL
"""


def start_cluster(machines):
    """The hosts' network namespaces outlive a reboot, and so does the bridge between them."""
    addresses = {machine.name: f"198.51.100.{number}" for number, machine in enumerate(machines, 1)}
    first, *others = machines
    _ip(first, "link add slurm type bridge")
    for index, machine in enumerate(others):
        _ip(first, f"link add port{index} master slurm up type veth peer name slurm netns {machine.lab.label}")
    nodes = "\n".join(f"NodeName={name} NodeAddr={address} CPUs=1" for name, address in addresses.items())
    config = _CONFIG.format(controller=first.name, address=addresses[first.name], nodes=nodes)
    for machine in machines:
        _ip(machine, f"addr add {addresses[machine.name]}/24 dev slurm")
        _ip(machine, "link set slurm up")
        (machine.lab.root / "etc/slurm/slurm.conf").write_text(config)
        (machine.lab.root / "etc/slurm/cgroup.conf").write_text("CgroupPlugin=disabled\n")
        controller = "restart" if machine is first else "disable --now"
        machine.run(f"systemctl {controller} slurmctld; systemctl restart slurmd")
    eventually(lambda: set(first.run("sinfo -h -N -O StateComplete").split()) == {"idle"}, "Slurm's nodes")


def _ip(machine, command):
    call("ip", "-n", machine.lab.label, *command.split())
