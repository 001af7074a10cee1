---
# These values were read from one idle H200, passed through to a virtual machine. The serial and the UUID are replaced.
# gpu_facts is the module's output, without the hostname and the memory. nvml_memory is what nvmlDeviceGetMemoryInfo_v2
# returned, in bytes, and nvidia_smi_memory is what `nvidia-smi -q` showed, in MiB.
gpu_facts:
  conditions: []
  driver:
    library: 580.178.04
    loaded: 580.178.04
    loaded_modules: open
    mismatch: false
    on_disk: null
    on_disk_modules: null
  gpus:
    - architecture: hopper
      compute_capability: '9.0'
      ecc:
        corrected: 0
        enabled: true
        pending: true
        uncorrected: 0
      errors: {}
      fabric: null
      index: 0
      mig:
        enabled: false
        instances: {}
        pending: false
      name: NVIDIA H200
      nvlink: null
      pci_address: '0000:00:06.0'
      persistence_mode: true
      processes: []
      recovery_action: none
      remapped_rows:
        correctable: 0
        failed: false
        pending: false
        uncorrectable: 0
      serial: '1650000000000'
      state: ok
      uuid: GPU-00000000-0000-0000-0000-000000000000
      vbios: 96.00.A5.00.1A
  has_gpu: true
  needs:
    fabric_manager: false
    imex: false
    kernel_modules: any
    last_branch: null
    nvlsm: false
  nvml:
    cuda_version: '13.0'
    driver_version: 580.178.04
    error: null
    state: ok
    version: 13.580.178.04
  pci:
    gpus:
      - address: '0000:00:06.0'
        device_id: '2335'
        driver: nvidia
    nvlink_bridges: []
    nvswitches: []
    passed_through: []
  problems: []
nvml_memory:
  total: 150754820096
  reserved: 644939776
  free: 150109880320
nvidia_smi_memory:
  total: 143771
  reserved: 616
  used: 0
  free: 143156
