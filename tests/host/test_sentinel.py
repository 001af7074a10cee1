import os
import threading
from types import SimpleNamespace

import pytest

from plugins.module_utils._host.base import HostError
from plugins.module_utils._host.tasks import run_sentinel


@pytest.fixture
def path(tmp_path):
    return tmp_path / "nvidia" / "validations" / ".driver-daemons-status"


@pytest.fixture
def sentinel(path):
    def sentinel(state, *, check=False, timeout=0, file_path=path):
        params = {"path": str(file_path), "state": state, "timeout": timeout}
        return run_sentinel(SimpleNamespace(params=params, check_mode=check, warn=sentinel.warnings.append))

    sentinel.warnings = []
    return sentinel


def test_each_state_is_previewed_written_once_and_readable_by_all(sentinel, path):
    mask = os.umask(0o077)
    try:
        for state, content in (("not_ready", "NotReady\n"), ("ready", "Ready\n")):
            assert sentinel(state, check=True) == sentinel(state) != sentinel(state)
            assert path.read_text() == content
    finally:
        os.umask(mask)
    assert [entry.stat().st_mode & 0o777 for entry in (path, path.parent)] == [0o644, 0o755]
    assert [sentinel("absent")["changed"] for _ in range(2)] == [True, False]
    assert list(path.parent.iterdir()) == []


def test_reader_never_sees_half_a_write(sentinel, path):
    sentinel("ready")
    writer = threading.Thread(target=lambda: [sentinel(state) for state in ("not_ready", "ready") * 200])
    writer.start()
    seen = {path.read_text()}
    while writer.is_alive():
        seen.add(path.read_text())
    assert seen <= {"Ready\n", "NotReady\n"}


def test_checked_passes_without_a_file_and_waits_for_ready(sentinel):
    assert sentinel("checked")["content"] is None
    sentinel("not_ready")
    assert not sentinel("checked", check=True)["ready"]
    assert "NotReady" in sentinel.warnings[0]
    threading.Timer(0.3, sentinel, ["ready"]).start()

    result = sentinel("checked", timeout=60)

    assert (result["changed"], result["content"]) == (False, "Ready")


@pytest.mark.parametrize("content", ["NotReady\n", "", "ready\n", "Ready\r\n", "Ready \n"])
def test_content_that_the_startup_probe_rejects_fails_and_is_quoted(sentinel, path, content):
    sentinel("ready")
    path.write_bytes(content.encode())
    with pytest.raises(HostError) as caught:
        sentinel("checked")
    assert repr(content.removesuffix("\n")) in str(caught.value)


def test_file_of_a_driver_container_is_never_written(sentinel, path, monkeypatch):
    sentinel("not_ready")
    monkeypatch.setattr(os.path, "ismount", lambda candidate: candidate == path.parent.parent / "driver")
    with pytest.raises(HostError, match="driver container"):
        sentinel("ready")
    assert path.read_text() == "NotReady\n"


def test_bad_paths_are_explained(sentinel, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for file_path, problem in (
        (tmp_path / "pipe", "regular file"),
        (tmp_path / "pipe/x", "Not a directory"),
        ("x", "absolute"),
    ):
        with pytest.raises(HostError, match=problem):
            sentinel("ready", file_path=file_path)


def test_negative_timeout_is_rejected_before_the_file_is_written(sentinel, path):
    with pytest.raises(HostError, match="negative"):
        sentinel("ready", timeout=-1)
    assert not path.exists()
