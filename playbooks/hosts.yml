---
# ansible-playbook -i hosts gpufleet.nvidia.hosts [-e driver_version=580] [--check --diff]
- name: Make CUDA work on the GPU hosts
  hosts: "{{ hosts_pattern | default('all', true) }}"
  become: true
  gather_facts: false
  tasks:
    - name: Check the variables
      gpufleet.nvidia._host_role:
        only_read: [hosts, driver, fabric_manager, mig, container_toolkit, sentinel]
      register: __hosts_options
      tags: always

    - name: Install or remove
      block:
        - name: Install
          ansible.builtin.include_tasks: tasks/hosts_present.yml
          when: driver_state | default('') != 'absent'
          tags: always

        - name: Remove
          ansible.builtin.include_tasks: tasks/hosts_absent.yml
          vars:
            # It wins over the state of each further role, even one from -e.
            __hosts_state: absent
          when: driver_state | default('') == 'absent'
          tags: always
      rescue:
        - name: Keep the cause
          ansible.builtin.set_fact:
            __hosts_failure: "{{ ansible_failed_result.msg | default(ansible_failed_task.name) }}"
          tags: always

        - name: Stop here
          ansible.builtin.fail:
            msg: "See above: {{ ansible_failed_task.name }}"
          tags: always
      always:
        - name: Publish
          ansible.builtin.import_tasks: tasks/publish_host.yml
          tags: always
