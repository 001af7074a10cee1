---
- name: Install the toolkit's packages and unit
  vars:
    __common_settings: "{{ __container_toolkit_settings }}"
  block:
    - name: Prepare the changes
      ansible.builtin.import_tasks: ../../common/tasks/begin.yml

    - name: Add the toolkit's repository, and download
      ansible.builtin.include_tasks: ../../common/tasks/download.yml
      when: __container_toolkit_plan.repositories | length > 0 or __container_toolkit_plan.packages | length > 0

    - name: Install the toolkit's packages
      ansible.builtin.include_tasks: ../../common/tasks/packages.yml
      when: __container_toolkit_plan.packages | length > 0

    - name: Write the unit that generates the CDI spec
      ansible.builtin.template:
        src: gpufleet-cdi.service.j2
        dest: /etc/systemd/system/gpufleet-cdi.service
        mode: "0644"
      when: "'/etc/systemd/system/gpufleet-cdi.service' in __container_toolkit_plan.write"
