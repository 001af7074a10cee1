---
# Ansible forks a worker even for a task that it skips, so a host that needs no further role leaves the play.
- name: Finish the host
  tags: always
  block:
    - name: Judge the preview
      ansible.builtin.import_tasks: hosts_preview.yml

    - name: Publish the outcome
      ansible.builtin.import_tasks: publish_host.yml

    - name: End the play for this host
      ansible.builtin.meta: end_host
