---
- name: Restore as much as possible
  vars:
    __role_is_recovering: true
  block:
    - name: Load whichever modules are installed
      gpufleet.nvidia.driver_modules:
        state: loaded
      failed_when: false

    - name: Start the stopped services again
      gpufleet.nvidia.gpu_services:
        state: restored
      failed_when: false

    - name: Lock whichever packages are installed
      gpufleet.nvidia.driver_lock:
        companions_only: "{{ __driver_plan.state == 'unmanaged' }}"
      failed_when: false
      when: __driver_plan.lock

- name: Fail with the first error
  gpufleet.nvidia._fail_host:
    rescued: true
