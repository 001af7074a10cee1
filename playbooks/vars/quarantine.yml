---
# This has the playbook's variables as they were checked.
__quarantine_run: "{{ hostvars.localhost.__quarantine }}"
