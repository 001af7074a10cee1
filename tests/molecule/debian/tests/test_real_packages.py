from ...support import Machine, play, refusal

_DEBIANS = {"driver_source": "distribution", "driver_repository": ""}


def test_the_modules_are_built_and_locked_and_no_gpu_is_not_called_ready(role):
    """The real NVML finds no driver, since no module can be loaded here."""
    host = Machine("real")
    played = refusal(role("driver"), **_DEBIANS)
    assert "see that the modules are built" in played.rpartition("Done before that")[2]
    assert host.sentinel == "NotReady\n"

    version = host.packages["nvidia-kernel-dkms"]
    assert host.run("modinfo -F version nvidia-current") == version
    assert "installed" in host.run("dkms status")
    held = host.run("apt-mark showhold").split()
    assert {"nvidia-kernel-dkms", "libcuda1", "libnvidia-ml1", "nvidia-smi"} < set(held)
    assert {host.packages[name] for name in ("libcuda1", "libnvidia-ml1", "nvidia-smi")} == {version}


def test_removal(role):
    host = Machine("real")
    play(role("driver"), driver_state="absent", **_DEBIANS)
    assert (host.driver_packages, host.run("dkms status"), host.run("apt-mark showhold")) == ({}, "", "")
