"""This module holds the shell scripts that run in the operands' pods.

The scripts are constants, which get their settings only as arguments and environment variables. Any edit to one, even
to a comment in it, restarts the pods that run it.

Operands on one node signal each other with marker files in /run/nvidia/validations.
"""

from __future__ import annotations

VALIDATIONS = "/run/nvidia/validations"


def _await_marker(marker: str) -> str:
    return f"""\
while [ ! -f {VALIDATIONS}/{marker} ]; do
  echo "Waiting for the validator to write {marker}"
  sleep 5
done
"""


# The file driver-ready assigns the variables that say where the driver is installed.
_SOURCE_DRIVER_READY = f"""\
{_await_marker("driver-ready")}\
cat {VALIDATIONS}/driver-ready
set -a
# shellcheck source=/dev/null
. {VALIDATIONS}/driver-ready
set +a
"""

AWAIT_TOOLKIT = _await_marker("toolkit-ready")

DAEMONS_STATUS_PREFIX = "The driver's daemons say:"

# This script does not wait for a driver that writes no status file.
AWAIT_DAEMONS = f"""\
while daemons="$(cat {VALIDATIONS}/.driver-daemons-status 2>/dev/null)" && [ "$daemons" != Ready ]; do
  echo "Waiting for the driver's daemons, which say: $daemons"
  sleep 5
done
"""

START_TOOLKIT = f"""\
{_SOURCE_DRIVER_READY}\
# Restarting containerd at once can put this container into a crash loop.
sleep 5
exec "$@"
"""

START_DEVICE_PLUGIN = f"""\
{_SOURCE_DRIVER_READY}\
if grep -q '^gdrdrv ' /proc/modules; then
  export GDRCOPY_ENABLED="${{GDRCOPY_ENABLED:-true}}"
fi
if grep -q '^nvidia_fs ' /proc/modules; then
  export GDS_ENABLED="${{GDS_ENABLED:-true}}" MOFED_ENABLED="${{MOFED_ENABLED:-true}}"
fi
exec "$@"
"""

EXPORT_CONTAINER_DRIVER_ROOT = """\
export CONTAINER_DRIVER_ROOT="${CONTAINER_DRIVER_ROOT:-$DRIVER_ROOT_CTR_PATH}"
exec "$@"
"""

START_WITH_DRIVER_ROOT = f"""\
{_SOURCE_DRIVER_READY}\
exec "$@"
"""

START_MIG_MANAGER = f"""\
{_SOURCE_DRIVER_READY}\
export WITH_SHUTDOWN_HOST_GPU_CLIENTS="${{IS_HOST_DRIVER:-false}}"
exec "$@"
"""

# An init container has written driver-ready. With the masked parameter, NVML leaves the device nodes alone.
START_DRA_PLUGIN = f"""\
set -a
# shellcheck source=/dev/null
. {VALIDATIONS}/driver-ready
set +a
if [ "${{MASK_NVIDIA_DRIVER_PARAMS:-}}" = true ]; then
  sed '/^ModifyDeviceFiles:/s/1$/0/' /proc/driver/nvidia/params >/root/masked-params
  mount --bind /root/masked-params /proc/driver/nvidia/params
fi
exec "$@" -v "$LOG_VERBOSITY"
"""

HOLD_VALIDATOR = """\
echo "This node passed every validation"
while true; do sleep 86400; done
"""

STOP_VALIDATOR = f"rm -f {VALIDATIONS}/*-ready\n"

STOP_DRIVER = f"rm -f {VALIDATIONS}/.driver-ctr-ready {VALIDATIONS}/.driver-daemons-status\n"

START_DRIVER = f"""\
# A crash skips preStop, and a stale NotReady would block an image that never writes the file.
{STOP_DRIVER}\
exec "$@"
"""

PROBE_DRIVER = f"""\
set -eu
fail() {{ echo "$1"; exit 1; }}
mkdir -p {VALIDATIONS}
cd {VALIDATIONS}
[ -e /sys/module/nvidia/refcnt ] || fail "The nvidia kernel module is not loaded"
if [ -e .driver-daemons-status ]; then
  daemons="$(cat .driver-daemons-status)"
  [ "$daemons" = Ready ] || fail "{DAEMONS_STATUS_PREFIX} $daemons"
fi
nvidia-smi || fail "nvidia-smi failed"
printf '%s: %s\\n' \\
  GDRCOPY_ENABLED "${{GDRCOPY_ENABLED:-false}}" \\
  GDS_ENABLED "${{GDS_ENABLED:-false}}" \\
  GPU_DIRECT_RDMA_ENABLED "${{GPU_DIRECT_RDMA_ENABLED:-false}}" >.driver-ctr-ready.new
mv .driver-ctr-ready.new .driver-ctr-ready
"""

# An additional kernel module is built against the driver's sources, and links to the loaded driver.
START_AFTER_DRIVER = """\
until [ -d /run/nvidia/driver/usr/src ] && grep -q '^nvidia ' /proc/modules; do
  echo "Waiting for the driver"
  sleep 10
done
exec "$@"
"""

PROBE_MODULE = 'grep -q "^$1 " /proc/modules\n'

TOOLKIT_DIRECTORY = "/mnt/shared-nvidia-driver-toolkit"

# The driver container copies its sources and ocp_dtk_entrypoint into the shared directory.
BUILD_IN_TOOLKIT = f"""\
while [ ! -f {TOOLKIT_DIRECTORY}/dir_prepared ]; do
  echo "Waiting for the driver's sources"
  sleep 10
done
exec {TOOLKIT_DIRECTORY}/ocp_dtk_entrypoint dtk-build-driver
"""

# The arguments are a workload type and the marker file to wait for on a node of that type.
AWAIT_SANDBOX = f"""\
{_await_marker("workload-type")}\
[ "$(cat {VALIDATIONS}/workload-type)" = "$1" ] || exit 0
while [ ! -f "{VALIDATIONS}/$2" ]; do
  echo "Waiting for the validator to write $2"
  sleep 5
done
"""

AWAIT_VGPU_MANAGER = f"""\
until [ -f {VALIDATIONS}/vgpu-manager-ready ] || [ -f {VALIDATIONS}/host-vgpu-manager-ready ]; do
  echo "Waiting for a vGPU manager, in a container or on the host"
  sleep 5
done
"""

STOP_SANDBOX_VALIDATOR = f"rm -f {VALIDATIONS}/*\n"

BIND_VFIO = """\
vfio-manage "$@" || exit
while true; do sleep 86400; done
"""

# This does the work of vfio-manage in an image that has only a shell. It takes the same arguments.
MANAGE_VFIO = """\
set -eu
pci=/sys/bus/pci
case "$*" in
  "bind --all" | "bind -a" | "unbind --all" | "unbind -a") only="" ;;
  "bind --device-id "* | "bind -d "* | "unbind --device-id "* | "unbind -d "*) only="$3" ;;
  *) echo "The arguments are bind or unbind, and then --all or --device-id ADDRESS" >&2; exit 2 ;;
esac
release() {
  [ -e "$pci/devices/$1/driver" ] || return 0
  echo "Unbinding $1"
  echo "$1" >"$pci/devices/$1/driver/unbind"
  echo >"$pci/devices/$1/driver_override"
}
claim() {
  # A virtual machine may be using a device that vfio-pci has already.
  [ ! -e "$pci/drivers/vfio-pci/$1" ] || return 0
  release "$1"
  echo "Binding $1 to vfio-pci"
  echo vfio-pci >"$pci/devices/$1/driver_override"
  echo "$1" >"$pci/drivers/vfio-pci/bind"
}
action=release
if [ "$1" = bind ]; then
  action=claim
  chroot /host modprobe vfio-pci
fi
for gpu in "$pci"/devices/*; do
  [ -z "$only" ] || [ "$only" = "${gpu##*/}" ] || continue
  case "$(cat "$gpu/vendor") $(cat "$gpu/class")" in
    "0x10de 0x030200") "$action" "${gpu##*/}" ;;
    "0x10de 0x030000")
      "$action" "${gpu##*/}"
      # A graphics card's other functions, such as audio, are in its IOMMU group and must go with it.
      for link in "$gpu"/consumer:pci:*; do
        [ ! -e "$link" ] || "$action" "${link##*/consumer:pci:}"
      done
      ;;
  esac
done
"""

RUN_AND_HOLD = """\
"$@" || exit
while true; do sleep 86400; done
"""
