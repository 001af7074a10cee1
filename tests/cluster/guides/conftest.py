import os
import sys
from pathlib import Path

import pytest

from ...lab import ansible
from ...lab.binaries import binary
from ...lab.guide import Guide
from ...lab.output import check_output


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def follow(lab, collections, home):
    """Return a function that opens a page, for a user who has the collection, kubectl and the lab's kubeconfig."""
    programs = (Path(sys.executable).parent, Path(binary("kubectl")).parent, os.environ["PATH"])
    user = {"HOME": home, "PATH": os.pathsep.join(map(str, programs)), "KUBECONFIG": lab.kubeconfig}

    def follow(page, **options):
        return Guide(
            page, home, check=check_output, **{"collections": collections, **ansible.CHEAPER, **user, **options}
        )

    return follow
