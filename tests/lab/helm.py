"""This module runs real Helm, with a chart that holds the given objects."""

import json
import subprocess

import yaml

from .api import NAMESPACE
from .binaries import HELMS, binary


class Helm:
    def __init__(self, lab, directory, packages=HELMS[0], storage="secret"):
        self._program, self._directory = binary("helm", packages), directory
        self._settings = {
            "HOME": str(directory),
            "KUBECONFIG": str(lab.plane.kubeconfig("lab")),
            "HELM_DRIVER": storage,
        }

    def __call__(self, *arguments, fails=False):
        command = [self._program, "--namespace", NAMESPACE, *arguments]
        process = subprocess.run(
            command, cwd=self._directory, env=self._settings, capture_output=True, text=True, check=False
        )
        assert bool(process.returncode) == fails, process.stderr
        return process.stdout + process.stderr

    def install(self, release, chart, objects, values, defaults=None):
        """Install a chart with these objects, and leave its files in the directory `chart`."""
        (self._directory / "chart/templates").mkdir(parents=True)
        (self._directory / "chart/values.yaml").write_text(json.dumps(defaults or {}))
        (self._directory / "chart/Chart.yaml").write_text(
            json.dumps({"apiVersion": "v2", "name": chart, "version": "1.0.0"})
        )
        (self._directory / "chart/templates/all.yaml").write_text("\n---\n".join(map(yaml.safe_dump, objects)))
        (self._directory / "given.yaml").write_text(json.dumps(values))
        self("install", release, "chart", "--values=given.yaml")

    def upgrade(self, release, replacements):
        """Upgrade to the same chart with some text replaced in its objects."""
        objects = self._directory / "chart/templates/all.yaml"
        for old, new in replacements.items():
            assert old in objects.read_text()
            objects.write_text(objects.read_text().replace(old, new))
        self("upgrade", release, "chart", "--reuse-values")
