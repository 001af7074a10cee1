from ...support import Machine, play, play_failing

# The host has no network, and only these modules in its cache.
_FROM_DEBIAN = {"driver_source": "distribution", "driver_repository": "", "driver_kernel_modules": "proprietary"}


def test_modules_are_built_and_locked_and_a_host_without_gpu_is_not_ready(role):
    """The real NVML finds no driver, since no module can be loaded here."""
    host = Machine("real")
    output = play_failing(role("driver"), **_FROM_DEBIAN)
    assert "Rebuild the initramfs" in output
    assert host.sentinel == "NotReady\n"

    version = host.packages["nvidia-kernel-dkms"]
    assert host.run("modinfo -F version nvidia-current") == version
    assert "installed" in host.run("dkms status")
    held = host.run("apt-mark showhold").split()
    assert {"nvidia-kernel-dkms", "libcuda1", "libnvidia-ml1", "nvidia-smi"} < set(held)
    assert {host.packages[name] for name in ("libcuda1", "libnvidia-ml1", "nvidia-smi")} == {version}


def test_removal_leaves_no_package_module_or_hold(role):
    host = Machine("real")
    play(role("driver"), driver_state="absent", **_FROM_DEBIAN)
    assert (host.driver_packages, host.run("dkms status"), host.run("apt-mark showhold")) == ({}, "", "")
