---
# In the workflow, gpufleet_upgrade holds the outcome that the preview job published.
- name: Take over what was approved
  hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - name: Refuse a project that has changed since the preview
      ansible.builtin.fail:
        msg: >-
          The preview was of revision {{ gpufleet_upgrade.revision }}, and the project is now at {{ awx_project_revision }}.
          Nothing was changed. Launch the workflow again.
      when: gpufleet_upgrade is defined and gpufleet_upgrade.revision != awx_project_revision | default('')

    - name: Keep to the plan that was approved
      # With -v, Ansible would print the whole plan as one line.
      no_log: true
      ansible.builtin.set_fact:
        upgrade_plan: "{{ gpufleet_upgrade.plan }}"
      when: gpufleet_upgrade.plan is defined and not ansible_check_mode

- name: Run the collection's playbook
  ansible.builtin.import_playbook: gpufleet.nvidia.upgrade
