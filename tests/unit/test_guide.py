"""The manual's commands are run as a page has them, and its output is noticed when it is stale."""

import pytest

from ..lab import transcript
from ..lab.guide import Guide

PAGE = """\
```yaml
# values.yaml
team: a
```

```sh
# A comment is no command.
export GREETING=hello
podman build .
```

```console
$ echo "$GREETING" \\
    "$PWD"
old
$ tail -1 values.yaml; false
```
"""
RUN = """
PLAY [Upgrade] *****

TASK [Work] *****
waiting for {waits_for}
changed: [localhost]

TASK [Summarise] *****
team-a/web-{pod}: {outcome} at {time}, after {age}
ok: [localhost]

PLAY RECAP *****
localhost : ok=2
"""
FIRST = {"waits_for": "gpu-0", "pod": "6456d9d687-zpdb2", "time": "2027-01-01T04:59:22Z", "age": "9s"}
SECOND = {"waits_for": "gpu-1", "pod": "7c9f5b8d4-x2k9q", "time": "2027-03-09T14:00:01Z", "age": "1m12s"}


def test_a_page_is_stale_until_it_has_been_refreshed(tmp_path, monkeypatch):
    page = tmp_path / "page.md"
    page.write_text(PAGE)

    def follow():
        guide = Guide(page, tmp_path, not_run=["podman"])
        guide.run("tail", fails=True)
        guide.finish()

    monkeypatch.delenv("REFRESH_GUIDES", raising=False)
    with pytest.raises(AssertionError, match="stale"):
        follow()
    with monkeypatch.context() as refreshing:
        refreshing.setenv("REFRESH_GUIDES", "1")
        follow()
    assert page.read_text() == PAGE.replace("old\n", "hello ~\n").replace("false\n", "false\nteam: a\n")
    follow()
    with pytest.raises(AssertionError, match="ended with 1"):
        Guide(page, tmp_path, not_run=["podman"]).finish()


def test_only_a_change_of_substance_makes_output_stale():
    shown = transcript.shortened(RUN.format(**FIRST, outcome="evicted"))

    assert shown == "waiting for gpu-0\nteam-a/web-6456d9d687-zpdb2: evicted at 2027-01-01T04:59:22Z, after 9s\n"
    assert not transcript.difference(shown, RUN.format(**SECOND, outcome="evicted"))
    assert transcript.difference(shown, RUN.format(**FIRST, outcome="spared"))


def test_all_of_a_preview_counts_except_advice_that_depends_on_the_date():
    def preview(waits_for, advice=""):
        return RUN.format(**FIRST | {"waits_for": waits_for}, outcome=f"evicted\n{advice}This was a preview.")

    shown = transcript.shortened(preview("gpu-0"))

    assert transcript.difference(shown, preview("gpu-1"))
    assert not transcript.difference(
        shown, preview("gpu-0", "Advice: Branch 580 reaches its end of\n  life in June.\n")
    )
