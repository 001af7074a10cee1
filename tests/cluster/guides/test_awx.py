import json
import shutil

from ...lab import ansible
from ...lab.machines import Machine
from ..support import SLIM

# These need a container engine, Ansible Galaxy or AWX. playbooks/test_awx.py goes as far as it can without them.
NOT_RUN = ["ansible-builder", "podman", "install awx.awx", "awx/configure.yml"]


def test_awx(lab, policy, follow, home):
    lab.add_gpu_nodes(2, labels=Machine().gfd_labels)
    policy(spec={**SLIM, "driver": {"version": "580.178.04"}}, wait=True)
    trainer = lab.add_trainer("trainer", "gpu-0")
    shutil.copytree(
        ansible.ROOT,
        home,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns(".*", "build", "tests", "collections", "__pycache__"),
    )
    (home / "gpu-config").mkdir()
    (home / "gpu-config/values.yaml").write_text(json.dumps({**SLIM, "driver": {"version": "620.70.10"}}))
    guide = follow("docs/guides/awx.md", not_run=NOT_RUN)

    with lab.audit() as requests:
        assert trainer in guide.run("awx/playbooks/upgrade.yml")
    guide.finish()

    (tarball,) = (home / "build").iterdir()
    assert (requests.writes, tarball.name in (home / "gpu-config/awx/execution-environment.yml").read_text()) == (
        [],
        True,
    )
