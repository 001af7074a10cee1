#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_facts
short_description: Gather facts about a host's NVIDIA GPUs, with or without a driver
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - Sets C(ansible_facts.nvidia) from the PCI bus, the installed driver, NVML and the kernel's log.
  - A missing or mismatched driver, a lost GPU and a call that hangs are facts, and never fail the task.
  - Without root, MIG instances are unknown and the switches of an HGX B200 or B300 are not found.
  - The kernel's log needs root on most systems, or a user who may read the journal.
extends_documentation_fragment:
  - gpufleet.nvidia.nvml
options:
  driver_root:
    description: The root of a driver container, such as V(/run/nvidia/driver). Its NVML library is used if it has one.
    type: path
attributes:
  check_mode:
    description: The module only reads. As root, NVML itself may load the kernel module, as it does for C(nvidia-smi).
    support: full
  diff_mode:
    description: There is nothing to compare.
    support: none
"""

EXAMPLES = r"""
- name: Gather GPU facts
  gpufleet.nvidia.gpu_facts:

- name: Fail if the GPUs or the driver have a problem
  ansible.builtin.assert:
    that: ansible_facts.nvidia.problems == []
    fail_msg: "{{ ansible_facts.nvidia.problems }}"
"""

RETURN = r"""
ansible_facts:
  description: The facts, under C(nvidia). A value that the GPU or the driver does not have is null.
  type: dict
  returned: always
  contains:
    nvidia:
      description: The host's NVIDIA hardware and driver.
      type: dict
      contains:
        has_gpu:
          description: Whether the PCI bus or NVML shows a GPU that is not passed through to a virtual machine.
          type: bool
        working_gpus:
          description: The number of GPUs that answer and have no fault that bars new work. It is null without NVML.
          type: int
          version_added: 0.2.0
        hostname:
          description: The host's name, as a kubelet would name its node.
          type: str
        problems:
          description: One message for each problem, with its cause and the next step.
          type: list
          elements: str
        conditions:
          description: The same problems as data, in the same order.
          type: list
          elements: dict
          version_added: 0.2.0
          contains:
            subject:
              description: What has the problem, such as V(GPU 3). It is empty for a problem of the whole host.
              type: str
            reason:
              description: The kind of problem. Test this value, because the wording of a message may change.
              type: str
              choices:
                - ConflictingDriver
                - NvmlUnavailable
                - GpuMissing
                - GpuOffBus
                - GpuUnusable
                - RowRemapFailed
                - RowRemapPending
                - RecoveryActionRequired
                - Xid
                - FabricNotReady
                - FabricUnhealthy
                - NvswitchDetectionFailed
                - IncompatibleGpus
            message:
              description: The cause, as a sentence that names the subject.
              type: str
            remediation:
              description: The next step. It is empty if none is known.
              type: str
            retryable:
              description: Whether the problem can go away by itself, so that waiting can help.
              type: bool
        pci:
          description:
            - The lists C(gpus), C(nvswitches), C(nvlink_bridges) and C(passed_through).
            - Each device has its C(address), C(device_id) and the kernel C(driver) that holds it.
          type: dict
        needs:
          description: What the hardware needs. C(kernel_modules) is V(open), V(proprietary) or V(any).
          type: dict
          sample: {kernel_modules: any, last_branch: null, fabric_manager: true, nvlsm: false, imex: false}
        driver:
          description: The versions of the loaded module, the module on disk and the library, and whether they differ.
          type: dict
          sample:
            loaded: 580.105.08
            loaded_modules: open
            on_disk: 595.91.07
            on_disk_modules: open
            library: 595.91.07
            mismatch: true
        kernel_log:
          description:
            - C(error) says why the kernel's log could not be read, and is null if it could.
            - C(xids) has up to 64 of the Xids since this boot, each once for each GPU, with its C(count) and
              its last C(time).
            - C(action) is NVIDIA's, which is V(ignore), V(restart_job), V(reset), V(reboot) or V(call_a_person), or
              null if it is not known.
            - C(present) is false if the Xid is harmless, or if the GPU has recovered from it.
          type: dict
          version_added: 0.2.0
          sample:
            error: null
            xids:
              - pci_address: "0000:1b:00.0"
                xid: 79
                meaning: fallen off the bus
                action: reboot
                count: 1
                time: "2027-01-04T09:12:44Z"
                present: true
        nvml:
          description: C(state) is V(ok), V(no_library), V(no_driver), V(mismatch), V(unresponsive) or V(error).
          type: dict
          sample: {state: ok, error: null, driver_version: 580.105.08, version: 13.580.105.08, cuda_version: "13.0"}
        gpus:
          description:
            - Each GPU that NVML knows. Its C(state) is V(ok), V(lost), V(unresponsive) or V(error), and C(errors)
              has NVML's error for each fact that could not be read.
            - It has C(index), C(pci_address), C(uuid), C(name), C(serial), C(vbios), C(architecture),
              C(compute_capability), C(persistence_mode), C(memory), C(ecc), C(remapped_rows), C(mig), C(nvlink),
              C(fabric), C(recovery_action) and C(processes).
            - C(recovery_action) is what NVML asks for, which is V(none), V(gpu_reset), V(node_reboot), V(drain_p2p),
              V(drain_and_reset), V(recover_imex_domain), V(bus_reset) or V(system_reboot). It is null on a driver that
              does not report it, unless a call fails because the GPU needs a reset.
            - C(memory) has C(total), C(reserved), C(used) and C(free), in bytes. On a driver that does not report its
              reserve, C(reserved) is null and C(used) includes it.
          type: list
          elements: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.tasks import run_gpu_facts, run_on_host

OPTIONS = {"timeout": {"type": "int", "default": 60}, "nvml_binding": {"type": "path"}, "driver_root": {"type": "path"}}


def main() -> None:
    run_on_host(AnsibleModule(OPTIONS, supports_check_mode=True), run_gpu_facts)


if __name__ == "__main__":
    main()
