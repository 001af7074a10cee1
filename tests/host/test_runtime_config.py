import json
import tomllib

import pytest

from plugins.module_utils._host.base import HostError
from plugins.module_utils._host.roles import runtime_config
from plugins.module_utils._host.roles.runtime_config import PROGRAM, Wish

OLD, NEW = "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"


def settle(files_for):
    """Writes them, and holds that nothing is left to write then."""
    files = files_for()
    for file in files:
        file.write()
    assert not [file.path for file in files_for() if file.differs]
    return files


@pytest.fixture
def main(tmp_path):
    return tmp_path / "config.toml"


def ours(main, name="conf.d/99-nvidia.toml"):
    return tomllib.loads((main.parent / name).read_text())


@pytest.mark.parametrize(("release", "version", "plugin"), [((1, 7), 2, OLD), ((2, 0), 3, NEW), ((2, 1), 3, NEW)])
def test_containerd_without_a_file_gets_its_own_version(main, release, version, plugin):
    settle(lambda: runtime_config.containerd(main, release, Wish()))
    assert tomllib.loads(main.read_text())["version"] == ours(main)["version"] == version
    runtimes = ours(main)["plugins"][plugin]["containerd"]["runtimes"]
    assert (set(runtimes), runtimes["nvidia"]["options"]) == ({"nvidia", "runc"}, {"BinaryName": PROGRAM})


@pytest.mark.parametrize("saved", [str, lambda text: text.replace("\n", "\r\n"), "\ufeff{}".format, str.rstrip])
def test_containerds_imports_and_comments_stay(main, saved):
    main.write_bytes(
        saved(f'# mine\nversion = 3\nimports = ["a.toml"]\n[plugins."{NEW}"]\nenable_selinux = true\n').encode()
    )
    settle(lambda: runtime_config.containerd(main, (2, 1), Wish()))
    assert main.read_text().startswith("# mine")
    assert tomllib.loads(main.read_text())["imports"] == ["a.toml", f"{main.parent}/conf.d/99-nvidia*.toml"]
    assert "enable_selinux" not in ours(main)["plugins"][NEW]


def test_an_old_containerd_is_told_the_users_settings_again_and_they_stay_private(main):
    for password in ("one", "two"):
        main.write_text(
            f'version = 2\nimports = ["conf.d/*.toml"]\n[plugins."{OLD}".registry]\npassword = "{password}"\n'
        )
        main.chmod(0o600)
        (file,) = settle(lambda: runtime_config.containerd(main, (1, 7), Wish()))
        assert ours(main)["plugins"][OLD]["registry"] == {"password": password}
        assert (file.diff, file.path.stat().st_mode & 0o777) == (None, 0o600)


def test_runcs_own_path_is_not_copied_in_any_spelling(main):
    main.write_text(f'version = 2\n[plugins."{OLD}".containerd.runtimes.runc.options]\nbinaryName = "/bin/runc"\n')
    settle(lambda: runtime_config.containerd(main, (1, 7), Wish()))
    assert ours(main)["plugins"][OLD]["containerd"]["runtimes"]["nvidia"]["options"] == {"BinaryName": PROGRAM}


def test_the_toolkit_learns_where_crio_keeps_crun(main):
    main.write_text('[crio.runtime.runtimes.crun]\nruntime_path = "/usr/libexec/crio/crun"\n')
    toolkit = main.with_name("toolkit.toml")
    toolkit.write_text('# theirs\n[nvidia-container-runtime]\nruntimes = ["runc"]\n')
    settle(lambda: runtime_config.toolkit_for_crio(main, Wish(), toolkit))
    assert (
        toolkit.read_text() == '# theirs\n[nvidia-container-runtime]\nruntimes = ["runc", "/usr/libexec/crio/crun"]\n'
    )


def test_a_runtime_that_the_user_defined_is_left_alone(main):
    main.write_text(f'version = 2\n[plugins."{OLD}".containerd.runtimes.nvidia]\nruntime_type = "mine"\n')
    assert runtime_config.containerd(main, (1, 7), Wish()) == []


@pytest.mark.parametrize(("text", "cause"), [("root = '/x'", "has no version"), ("version = ", "not valid TOML")])
def test_a_containerd_file_that_cannot_be_extended_is_refused(main, text, cause):
    main.write_text(text)
    with pytest.raises(HostError, match=cause):
        runtime_config.containerd(main, (1, 7), Wish())


def test_crio_wraps_its_default_runtime(main):
    main.write_text('[crio.runtime.runtimes.crun]\nmonitor_path = "/usr/libexec/crio/conmon"\n')
    settle(lambda: runtime_config.crio(main, Wish(is_default=True)))
    table = ours(main, "config.toml.d/99-nvidia-gpufleet.conf")["crio"]["runtime"]
    assert table["default_runtime"] == "nvidia"
    assert table["runtimes"]["nvidia"]["monitor_path"] == "/usr/libexec/crio/conmon"
    (gone,) = settle(lambda: runtime_config.crio(main, Wish(is_present=False)))
    assert not gone.path.exists()


def test_docker_keeps_the_users_settings_both_ways(main):
    mine = {"log-driver": "local", "runtimes": {"kata": {"path": "/k"}}}
    main.write_text(json.dumps(mine, indent=4) + "\n")
    before = main.read_text()
    settle(lambda: runtime_config.docker(main, (28, 2), Wish(is_default=True)))
    assert set(json.loads(main.read_text())["runtimes"]) == {"kata", "nvidia"}
    settle(lambda: runtime_config.docker(main, (28, 2), Wish(is_present=False)))
    assert main.read_text() == before
    main.write_text("{,}")
    with pytest.raises(HostError, match="not valid JSON"):
        runtime_config.docker(main, (28, 2), Wish())


def test_k3s_is_only_told_its_default(tmp_path):
    assert not runtime_config.rancher(tmp_path, Wish())[0].differs
    (file,) = settle(lambda: runtime_config.rancher(tmp_path, Wish(is_default=True)))
    assert file.path.read_text().endswith("default-runtime: nvidia\n")
    (tmp_path / "made").write_text(f"[plugins.'{NEW}'.containerd.runtimes.'nvidia']\n")
    assert runtime_config.names_the_runtime(tmp_path / "made")
