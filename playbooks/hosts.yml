---
# ansible-playbook -i hosts gpufleet.nvidia.hosts [-e driver_version=580] [--check --diff]
- name: Install or remove the GPU software on the hosts
  hosts: "{{ hosts_pattern | default('all', true) }}"
  become: true
  gather_facts: false
  vars:
    # Nested includes have absolute paths, because Ansible would prefer a file of the same name in the current directory.
    __playbook_tasks: "{{ playbook_dir }}/tasks"
    __hosts_wants_toolkit: "{{ hosts_container_toolkit | default('') in ['', none] or hosts_container_toolkit | bool }}"
    __hosts_wants_dcgm: "{{ hosts_dcgm | default(false, true) | bool }}"
  tasks:
    - name: Check the extra variables
      gpufleet.nvidia._check_variables:
        playbook: hosts
      run_once: true  # noqa: run-once[task]
      tags: always

    - name: Validate the variables
      ansible.builtin.import_tasks: tasks/validate_role_variables.yml
      tags: always

    - name: Run the host roles and publish the outcome
      block:
        - name: Remove the GPU software
          ansible.builtin.include_tasks: tasks/hosts_absent.yml
          vars: &overrides
            # These override the other roles' state variables, even those from -e.
            __container_toolkit_state_override: absent
            __dcgm_state_override: absent
            __mig_state_override: absent
            __sentinel_state_override: absent
          when: driver_state | default('') == 'absent'
          tags: always

        - name: Install the GPU software
          ansible.builtin.import_tasks: tasks/hosts_present.yml
          when: driver_state | default('') != 'absent'

        - name: Remove the GPU software if --start-at-task has skipped that
          ansible.builtin.include_tasks: tasks/hosts_absent.yml
          vars: *overrides
          when: driver_state | default('') == 'absent'
          tags: always

        - name: Judge the preview
          ansible.builtin.import_tasks: tasks/hosts_preview.yml
          tags: always
      rescue:
        - name: Record the error
          ansible.builtin.set_fact:
            __hosts_failure: "{{ ansible_failed_result.msg | default(ansible_failed_task.name) }}"
          tags: always

        - name: Fail the host
          ansible.builtin.fail:
            msg: "The task '{{ ansible_failed_task.name }}' failed. Its error is printed above."
          tags: always
      always:
        - name: Publish the outcome
          ansible.builtin.import_tasks: tasks/publish_host.yml
          tags: always
