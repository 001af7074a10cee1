---
# ansible-playbook -i hosts gpufleet.nvidia.hosts [-e driver_version=580] [--check --diff]
- name: Install or remove the GPU software on the hosts
  hosts: "{{ hosts_pattern | default('all', true) }}"
  become: true
  gather_facts: false
  vars:
    __run_has_summary: true
    __hosts_removes: "{{ driver_state | default('') == 'absent' }}"
    __hosts_has_work: "{{ __hosts_removes or driver_result.has_gpu | default(true) }}"
    __hosts_wants_mig: "{{ mig_config | default('', true) | length > 0 or mig_state | default('') == 'absent' }}"
    __hosts_wants_toolkit: "{{ hosts_container_toolkit | default('') in ['', none] or hosts_container_toolkit | bool }}"
    __hosts_wants_dcgm: "{{ hosts_dcgm | default(false, true) | bool }}"
    # A removal overrides the other roles' state variables, even those from -e.
    __container_toolkit_state_override: &state "{{ 'absent' if __hosts_removes else '' }}"
    __dcgm_state_override: *state
    __mig_state_override: *state
    __sentinel_state_override: *state
  tasks:
    - name: Check the extra variables
      gpufleet.nvidia._check_variables:
        playbook: hosts
      run_once: true  # noqa: run-once[task]
      tags: always

    - name: Run the host roles
      block:
        - name: Validate the variables
          ansible.builtin.import_tasks: tasks/validate_role_variables.yml
          tags: always

        # The driver comes first in a removal too, because only its role refuses to run while the GPUs are in use.
        - name: Manage the driver
          ansible.builtin.import_role:
            name: gpufleet.nvidia.driver
          tags: driver

        - name: Start the NVLink fabric
          ansible.builtin.include_role:
            name: gpufleet.nvidia.fabric_manager
            apply: {tags: fabric_manager}
          when: __hosts_has_work and not __hosts_removes
          tags: fabric_manager

        - name: Manage the MIG layout
          ansible.builtin.include_role:
            name: gpufleet.nvidia.mig
            apply: {tags: mig}
          when: __hosts_has_work and (__hosts_wants_mig or __hosts_removes)
          tags: mig

        - name: Manage the NVIDIA Container Toolkit
          ansible.builtin.include_role:
            name: gpufleet.nvidia.container_toolkit
            apply: {tags: container_toolkit}
          when: __hosts_has_work and __hosts_wants_toolkit
          tags: container_toolkit

        - name: Manage DCGM
          ansible.builtin.include_role:
            name: gpufleet.nvidia.dcgm
            apply: {tags: dcgm}
          when: __hosts_has_work and __hosts_wants_dcgm
          tags: dcgm

        - name: Manage the sentinel, which verifies that CUDA works
          ansible.builtin.include_role:
            name: gpufleet.nvidia.sentinel
            apply: {tags: sentinel}
          when: __hosts_has_work
          tags: sentinel
      rescue:
        - name: Keep the failure for the summary
          gpufleet.nvidia._fail_host:
            rescued: true
            fails: false
          tags: always

    - name: Print the summary
      gpufleet.nvidia._host_summary:
      run_once: true  # noqa: run-once[task]
      register: __hosts_summary
      tags: always

    - name: End with each host's verdict
      gpufleet.nvidia._fail_host:
        verdict: "{{ __hosts_summary.failures[inventory_hostname] | default('') }}"
      tags: always
