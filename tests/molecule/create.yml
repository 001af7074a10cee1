---
- name: Start the test hosts
  hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - name: Boot the hosts
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, tests.lab.hosts, up, "{{ molecule_yml.platforms | to_json }}"]
        chdir: "{{ playbook_dir }}/../.."
      changed_when: true
      register: started

    - name: Write their inventory
      ansible.builtin.copy:
        dest: "{{ molecule_ephemeral_directory }}/inventory/lab.json"
        content: "{{ started.stdout }}"
        mode: "0600"
