"""This command starts and stops the test hosts that a molecule scenario lists."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

from . import roots
from .nspawn import OLD_PYTHON, Host
from .repositories import URL, repositories


def prepare():
    """Build and cache everything that the molecule scenarios need."""
    if reason := roots.obstacle():
        print(f"The tests on hosts are skipped: {reason}.")
        return
    roots.install_tools()
    print(f"The test hosts' systems are kept in {roots.HOME}", flush=True)
    with ThreadPoolExecutor() as pool:
        layers = ("dnf", "zypper", "docker", "ansible", "slurm")
        futures = [pool.submit(repositories), *(pool.submit(roots.layer, name) for name in layers)]
    for future in futures:
        future.result()


def up(platforms_json):
    """Start the hosts, and print their inventory."""
    platforms = json.loads(platforms_json)
    roots.install_tools()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda platform: Host(platform["name"]).start(platform), platforms))
    mirrors = {"driver_epel_repository": f"{URL}/epel", "container_toolkit_repository": f"{URL}/toolkit"}
    hosts = {
        platform["name"]: {
            **Host(platform["name"]).connection,
            "driver_repository": f"{URL}/nvidia/{platform['system']}",
            "ansible_python_interpreter": f"{OLD_PYTHON if platform.get('oldest_python') else '/usr'}/bin/python3",
            **platform.get("vars", {}),
        }
        for platform in platforms
    }
    print(json.dumps({"all": {"hosts": hosts, "vars": mirrors}}))


def down(platforms_json):
    for platform in json.loads(platforms_json):
        Host(platform["name"]).stop()


def run(name, *shared):
    Host(name).run(shared)


if __name__ == "__main__":
    {command.__name__: command for command in (prepare, up, down, run)}[sys.argv[1]](*sys.argv[2:])
