import pytest
from ansible.parsing.dataloader import DataLoader

from plugins.module_utils._common.errors import FleetError
from plugins.plugin_utils._maintenance import read_maintenance

TASKS = "- name: Flash\n  ansible.builtin.command: flash\n"


def work_of(**given):
    return read_maintenance({"tasks": "", "reboot": "", "mig_config": "", "state": ""} | given, DataLoader())["work"]


def saved(tmp_path, content):
    (tmp_path / "tasks.yml").write_bytes(content.encode())
    return str(tmp_path / "tasks.yml")


@pytest.mark.parametrize("given", [{}, {"reboot": "false"}, {"reboot": "maybe"}, {"tasks": "no-such-file.yml"}])
def test_a_run_without_valid_work_is_refused(given):
    with pytest.raises(FleetError, match="maintain_"):
        work_of(**given)


@pytest.mark.parametrize("content", ["", "[]", "name: x", "- one", "- name: [", "- hosts: all\n  tasks: []"])
def test_a_file_that_is_no_list_of_tasks_is_refused_by_its_name(tmp_path, content):
    with pytest.raises(FleetError, match=r"tasks\.yml"):
        work_of(tasks=saved(tmp_path, content))


@pytest.mark.parametrize(
    ("content", "is_same"),
    [
        (f"---\n# A comment.\n{TASKS}", True),
        ("\ufeff" + TASKS.replace("\n", "\r\n"), True),
        (TASKS.replace("flash", "flash --force"), False),
    ],
)
def test_only_other_tasks_are_other_work(tmp_path, content, is_same):
    assert (work_of(tasks=saved(tmp_path, TASKS)) == work_of(tasks=saved(tmp_path, content))) == is_same


def test_the_answers_to_a_survey_are_read():
    work = work_of(reboot="true", mig_config="- {devices: all, mig-enabled: false}\r\n")
    assert work == {"reboot": True, "mig_config": [{"devices": "all", "mig-enabled": False}], "only_sets_state": False}


@pytest.mark.parametrize(
    ("state", "reboot", "only_sets_state"), [("paused", True, True), ("running", True, False), ("running", "", True)]
)
def test_a_state_does_no_work_unless_it_resumes_the_given_work(state, reboot, only_sets_state):
    assert work_of(state=state, reboot=reboot)["only_sets_state"] == only_sets_state
