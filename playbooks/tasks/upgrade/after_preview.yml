---
- name: Write the plan and its page, unless that is the hosts'
  ansible.builtin.import_tasks: ../write_plan.yml
  when: __upgrade_hosts | length == 0 and upgrade_result.msg is undefined
