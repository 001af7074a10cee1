"""Starts and stops test hosts, as molecule's scenarios list them."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

from . import roots
from .nspawn import OLD_PYTHON, Host
from .repositories import URL, repositories


def prepare():
    """Everything that the scenarios of `make test` need."""
    if reason := roots.obstacle():
        print(f"The tests on hosts are skipped: {reason}.")
        return
    roots.install_tools()
    print(f"The test hosts' systems are kept in {roots.HOME}", flush=True)
    with ThreadPoolExecutor() as pool:
        layers = ("dnf", "zypper", "docker", "ansible")
        jobs = [pool.submit(repositories), *(pool.submit(roots.layer, name) for name in layers)]
    for job in jobs:
        job.result()


def up(listed):
    """Prints their inventory."""
    platforms = json.loads(listed)
    roots.install_tools()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda platform: Host(platform["name"]).start(platform), platforms))
    mirrors = {"driver_epel_repository": f"{URL}/epel", "container_toolkit_repository": f"{URL}/toolkit"}
    hosts = {
        one["name"]: {
            **Host(one["name"]).connection,
            "driver_repository": f"{URL}/nvidia/{one['system']}",
            "ansible_python_interpreter": f"{OLD_PYTHON if one.get('oldest_python') else '/usr'}/bin/python3",
        }
        for one in platforms
    }
    print(json.dumps({"all": {"hosts": hosts, "vars": mirrors}}))


def down(listed):
    for platform in json.loads(listed):
        Host(platform["name"]).stop()


def run(name, *shared):
    Host(name).run(shared)


if __name__ == "__main__":
    {job.__name__: job for job in (prepare, up, down, run)}[sys.argv[1]](*sys.argv[2:])
