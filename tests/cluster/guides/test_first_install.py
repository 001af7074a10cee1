import shutil

from ...lab import ansible
from ...lab.machines import add_node
from ..support import DRIVER, EXPORTER, ours, pod_spec


def commit_a_copy(directory):
    shutil.copytree(ansible.ROOT, directory, symlinks=True, ignore=shutil.ignore_patterns(".*", "build", "__pycache__"))
    author = ("-c", "user.name=lab", "-c", "user.email=lab@example.com", "-c", "commit.gpgsign=false")
    for command in (("init",), ("add", "."), (*author, "commit", "-m", "all")):
        assert ansible.run("git", *command, cwd=directory).returncode == 0
    return f"file://{directory}"


def test_first_install(lab, api, policy, follow, collections, home, tmp_path):
    """The other guides use the tarball, so this one goes on with what it has installed from git."""
    lab.add_gpu_nodes(2)
    add_node(api, "cpu-0", gpus=0)
    shutil.copy(*collections.parent.glob("*.tar.gz"), home)
    installed = home / ".ansible/collections"
    guide = follow(
        "docs/guides/first-install.md",
        collections=installed,
        REPOSITORY=commit_a_copy(tmp_path / "repository"),
        PIP_NO_INDEX=1,
    )
    guide.run("git+")

    with lab.audit() as requests:
        guide.run("--check")
    assert requests.writes == []

    guide.run("nvidia.cluster")
    assert api.get("ClusterPolicy", "cluster-policy")["status"]["state"] == "ready"
    assert pod_spec(api, DRIVER)["containers"][0]["image"].endswith(":580.178.04-ubuntu24.04")
    assert not policy(src=str(home / "values.yaml"))["changed"]
    guide.run("kubectl get nodes")

    with lab.audit() as requests:
        preview = guide.run("--diff")
    assert (requests.writes, EXPORTER in preview) == ([], True)

    lab.start_job("trainer-0", "gpu-0")
    assert "team-a/trainer-0" in guide.run("nvidia.uninstall", fails=True)
    guide.finish()
    assert ours(api) == set()
