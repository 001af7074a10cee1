---
- name: Install DCGM's packages
  vars:
    __common_settings: "{{ __dcgm_settings }}"
  block:
    - name: Prepare the changes
      ansible.builtin.import_tasks: ../../common/tasks/begin.yml

    - name: Add NVIDIA's repository, and download
      ansible.builtin.include_tasks: ../../common/tasks/download.yml
      when: __dcgm_plan.packages | length > 0

    - name: Install DCGM's packages
      ansible.builtin.include_tasks: ../../common/tasks/packages.yml
      when: __dcgm_plan.packages | length > 0
  always:
    - name: Remove the repository again, so that it cannot replace a driver from elsewhere
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      loop: "{{ __dcgm_plan.remove }}"
