from functools import partial

import pytest

from .gpu_operator import run_gpu_operator


@pytest.fixture
def install_gpu_operator(lab, tmp_path):
    yield partial(run_gpu_operator, lab, tmp_path)
    # Objects that were never adopted lack the label by which the lab resets a cluster.
    for kind in ("ClusterRole", "ClusterRoleBinding"):
        for name in lab.api.names(kind):
            if name.startswith(("nvidia-", "compute-domain")):
                lab.api.delete(kind, name)
