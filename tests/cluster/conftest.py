import json
from functools import partial

import pytest

from plugins.module_utils._versions import checks

from ..lab import ansible
from ..lab.lab import running_lab
from ..lab.output import check_output
from .operators import Operators
from .support import FEW_OPERANDS, SLIM, Module
from .takeover.gpu_operator import run_gpu_operator

_PLAYBOOKS = ("cluster", "upgrade", "doctor", "quarantine", "operator", "airgap", "uninstall", "hosts", "maintain")


@pytest.fixture(scope="session")
def shared_lab():
    with running_lab(single_threaded=True) as lab:
        yield lab


@pytest.fixture
def lab(shared_lab):
    shared_lab.reset()
    return shared_lab


@pytest.fixture(autouse=True)
def without_dated_advice(monkeypatch):
    """Advice changes with the date and with each bulletin, so a test gets it only by setting the data itself."""
    monkeypatch.setattr(checks.data, "END_OF_LIFE", {})
    monkeypatch.setattr(checks.data, "SECURITY_FLOORS", ())


@pytest.fixture
def api(lab):
    return lab.api


@pytest.fixture
def policy(lab):
    return Module("cluster_policy", lab)


@pytest.fixture
def dra(lab):
    return Module("gpu_cluster", lab)


@pytest.fixture
def domain(lab):
    return Module("compute_domain", lab)


@pytest.fixture
def pool(lab):
    return Module("nvidia_driver", lab)


@pytest.fixture
def upgrade(lab):
    return Module("driver_upgrade", lab)


@pytest.fixture
def node(lab):
    return Module("gpu_node", lab)


@pytest.fixture
def installed(lab, policy):
    """Install the default operands on two GPU nodes. Use it only where a test is about all of them."""
    lab.add_gpu_nodes(2)
    policy(spec={}, wait=True)


@pytest.fixture
def installed_slim(lab, policy):
    """Install the driver, the device plugin and the validator on two GPU nodes, at half the cost of `installed`."""
    lab.add_gpu_nodes(2)
    policy(spec=SLIM, wait=True)


@pytest.fixture
def installed_few(lab, policy):
    """Install the exporter and the validator on two GPU nodes, at a third of the cost of `installed`."""
    lab.add_gpu_nodes(2)
    policy(spec=FEW_OPERANDS, wait=True)


@pytest.fixture
def playbook(lab, collections, tmp_path):
    def playbook(*arguments, fails=False, **variables):
        variables = {"KUBECONFIG": lab.kubeconfig, "collections": collections, **ansible.CHEAPER, **variables}
        process = ansible.run("ansible-playbook", *arguments, cwd=tmp_path, **variables)
        assert bool(process.returncode) == fails, process.stdout
        assert "Traceback" not in process.stdout
        shipped = [word for word in map(str, arguments) if word.removeprefix("gpufleet.nvidia.") in _PLAYBOOKS]
        if shipped and "-vvv" not in arguments:
            check_output(process.stdout, playbooks=len(shipped))
        return process.stdout

    return playbook


@pytest.fixture
def play(playbook, tmp_path):
    def play(tasks, *arguments, keywords=None, **options):
        (tmp_path / "play.yml").write_text(
            json.dumps([{"hosts": "localhost", "gather_facts": False, "tasks": tasks, **(keywords or {})}])
        )
        return playbook("play.yml", *arguments, **options)

    return play


@pytest.fixture
def operator(lab, tmp_path):
    """Return a function that starts an operator with its ServiceAccount's token. All stop when the test ends."""
    with Operators(lab, tmp_path) as operators:
        yield operators


@pytest.fixture
def install_gpu_operator(lab, tmp_path):
    yield partial(run_gpu_operator, lab, tmp_path)
    # Objects that were never adopted lack the label by which the lab resets a cluster.
    for kind in ("ClusterRole", "ClusterRoleBinding"):
        for name in lab.api.names(kind):
            if name.startswith(("nvidia-", "compute-domain")):
                lab.api.delete(kind, name)


# This plugin runs commands locally. It is not named `local`, so Ansible ships modules as it would over SSH.
_STAND_IN = '''
from ansible.plugins.connection.local import DOCUMENTATION, Connection as Local

class Connection(Local):
    transport = "stand_in"

DOCUMENTATION = """
name: stand_in
short_description: stand-in
extends_documentation_fragment: [connection_pipelining]
options:
  become_success_timeout: {type: int, default: 10, description: x}
  become_strip_preamble: {type: bool, default: true, description: x}
"""
'''


@pytest.fixture
def delegated(tmp_path):
    """Return the keywords of a play whose tasks run as modules on another host."""
    (tmp_path / "connection_plugins").mkdir()
    (tmp_path / "connection_plugins" / "stand_in.py").write_text(_STAND_IN)
    return {"vars": {"ansible_connection": "stand_in", "ansible_python_interpreter": "{{ ansible_playbook_python }}"}}
