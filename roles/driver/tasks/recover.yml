---
- name: Restore as much as possible
  ignore_errors: true  # noqa: ignore-errors
  block:
    - name: Load whichever modules are installed
      gpufleet.nvidia.driver_modules:
        state: loaded

    - name: Start the stopped services again
      gpufleet.nvidia.gpu_services:
        state: restored

    - name: Lock whichever packages are installed
      gpufleet.nvidia.driver_lock:
        companions_only: "{{ __driver_plan.state == 'unmanaged' }}"
      when: __driver_plan.lock

- name: Fail with the first error
  ansible.builtin.fail:
    msg: "The task '{{ ansible_failed_task.name }}' failed. {{ ansible_failed_result.msg }}"
