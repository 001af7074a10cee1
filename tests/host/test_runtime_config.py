import json
import tomllib

import pytest

from plugins.module_utils._host.base import HostError
from plugins.module_utils._host.roles import runtime_config
from plugins.module_utils._host.roles.runtime_config import PROGRAM, RuntimeOptions

OLD, NEW = "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"


def write_until_stable(plan_files):
    """Write the files, and assert that a second run would write nothing."""
    files = plan_files()
    for file in files:
        file.write()
    assert not [file.path for file in plan_files() if file.differs]
    return files


@pytest.fixture
def main(tmp_path):
    return tmp_path / "config.toml"


def read_drop_in(main, name="conf.d/99-nvidia.toml"):
    return tomllib.loads((main.parent / name).read_text())


@pytest.mark.parametrize(("release", "version", "plugin"), [((1, 7), 2, OLD), ((2, 0), 3, NEW), ((2, 1), 3, NEW)])
def test_containerd_without_a_file_gets_the_config_version_of_its_release(main, release, version, plugin):
    write_until_stable(lambda: runtime_config.containerd_files(main, release, RuntimeOptions()))
    assert tomllib.loads(main.read_text())["version"] == read_drop_in(main)["version"] == version
    runtimes = read_drop_in(main)["plugins"][plugin]["containerd"]["runtimes"]
    assert (set(runtimes), runtimes["nvidia"]["options"]) == ({"nvidia", "runc"}, {"BinaryName": PROGRAM})


@pytest.mark.parametrize("encode_as", [str, lambda text: text.replace("\n", "\r\n"), "\ufeff{}".format, str.rstrip])
def test_containerd_imports_and_comments_are_kept(main, encode_as):
    main.write_bytes(
        encode_as(f'# mine\nversion = 3\nimports = ["a.toml"]\n[plugins."{NEW}"]\nenable_selinux = true\n').encode()
    )
    write_until_stable(lambda: runtime_config.containerd_files(main, (2, 1), RuntimeOptions()))
    assert main.read_text().startswith("# mine")
    assert tomllib.loads(main.read_text())["imports"] == ["a.toml", f"{main.parent}/conf.d/99-nvidia*.toml"]
    assert "enable_selinux" not in read_drop_in(main)["plugins"][NEW]


def test_drop_in_for_old_containerd_repeats_user_settings_and_keeps_them_secret(main):
    for password in ("one", "two"):
        main.write_text(
            f'version = 2\nimports = ["conf.d/*.toml"]\n[plugins."{OLD}".registry]\npassword = "{password}"\n'
        )
        main.chmod(0o600)
        (file,) = write_until_stable(lambda: runtime_config.containerd_files(main, (1, 7), RuntimeOptions()))
        assert read_drop_in(main)["plugins"][OLD]["registry"] == {"password": password}
        assert file.path.stat().st_mode & 0o777 == 0o600


def test_binary_name_of_runc_is_not_copied_in_any_letter_case(main):
    main.write_text(f'version = 2\n[plugins."{OLD}".containerd.runtimes.runc.options]\nbinaryName = "/bin/runc"\n')
    write_until_stable(lambda: runtime_config.containerd_files(main, (1, 7), RuntimeOptions()))
    assert read_drop_in(main)["plugins"][OLD]["containerd"]["runtimes"]["nvidia"]["options"] == {"BinaryName": PROGRAM}


def test_crun_path_of_crio_is_added_to_the_toolkit_config(main):
    main.write_text('[crio.runtime.runtimes.crun]\nruntime_path = "/usr/libexec/crio/crun"\n')
    toolkit = main.with_name("toolkit.toml")
    toolkit.write_text('# theirs\n[nvidia-container-runtime]\nruntimes = ["runc"]\n')
    write_until_stable(lambda: runtime_config.toolkit_files_for_crio(main, RuntimeOptions(), toolkit))
    assert (
        toolkit.read_text() == '# theirs\n[nvidia-container-runtime]\nruntimes = ["runc", "/usr/libexec/crio/crun"]\n'
    )


def test_a_runtime_that_the_user_defined_is_left_alone(main):
    main.write_text(f'version = 2\n[plugins."{OLD}".containerd.runtimes.nvidia]\nruntime_type = "mine"\n')
    assert runtime_config.containerd_files(main, (1, 7), RuntimeOptions()) == []


@pytest.mark.parametrize(("text", "cause"), [("root = '/x'", "version"), ("version = ", "TOML")])
def test_a_containerd_file_that_cannot_be_extended_is_refused(main, text, cause):
    main.write_text(text)
    with pytest.raises(HostError, match=f"config.toml .*{cause}"):
        runtime_config.containerd_files(main, (1, 7), RuntimeOptions())


def test_crio_wraps_its_default_runtime(main):
    main.write_text('[crio.runtime.runtimes.crun]\nmonitor_path = "/usr/libexec/crio/conmon"\n')
    write_until_stable(lambda: runtime_config.crio_files(main, RuntimeOptions(is_default=True)))
    table = read_drop_in(main, "config.toml.d/99-nvidia-gpufleet.conf")["crio"]["runtime"]
    assert table["default_runtime"] == "nvidia"
    assert table["runtimes"]["nvidia"]["monitor_path"] == "/usr/libexec/crio/conmon"
    (removed,) = write_until_stable(lambda: runtime_config.crio_files(main, RuntimeOptions(is_present=False)))
    assert not removed.path.exists()


def test_docker_keeps_user_settings_on_install_and_on_removal(main):
    user_settings = {"log-driver": "local", "runtimes": {"kata": {"path": "/k"}}}
    main.write_text(json.dumps(user_settings, indent=4) + "\n")
    before = main.read_text()
    write_until_stable(lambda: runtime_config.docker_files(main, (28, 2), RuntimeOptions(is_default=True)))
    assert set(json.loads(main.read_text())["runtimes"]) == {"kata", "nvidia"}
    write_until_stable(lambda: runtime_config.docker_files(main, (28, 2), RuntimeOptions(is_present=False)))
    assert main.read_text() == before
    main.write_text("{,}")
    with pytest.raises(HostError, match=r"config\.toml .*JSON"):
        runtime_config.docker_files(main, (28, 2), RuntimeOptions())


def test_k3s_gets_a_file_only_for_the_default_runtime(tmp_path):
    assert not runtime_config.rancher_files(tmp_path, RuntimeOptions())[0].differs
    (file,) = write_until_stable(lambda: runtime_config.rancher_files(tmp_path, RuntimeOptions(is_default=True)))
    assert file.path.read_text().endswith("default-runtime: nvidia\n")
    (tmp_path / "made").write_text(f"[plugins.'{NEW}'.containerd.runtimes.'nvidia']\n")
    assert runtime_config.has_nvidia_runtime(tmp_path / "made")
