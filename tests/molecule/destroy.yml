---
- name: Stop the test hosts
  hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - name: Kill the hosts and delete their disks
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, tests.lab.hosts, down, "{{ molecule_yml.platforms | to_json }}"]
        chdir: "{{ playbook_dir }}/../.."
      changed_when: true
