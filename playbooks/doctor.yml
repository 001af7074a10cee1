---
# ansible-playbook gpufleet.nvidia.doctor [-i hosts] [-e doctor_html=fleet.html] [-e doctor_json=fleet.json]
#   [-e doctor_bundle=support.tar.gz]
- name: Gather GPU facts from the inventory's hosts
  hosts: "{{ hosts_pattern | default('all:!localhost', true) }}"
  gather_facts: false
  tasks:
    - name: Refuse a --limit that excludes localhost
      ansible.builtin.fail:
        msg: >-
          The report is made on localhost, so write --limit {{ ansible_limit }},localhost. --limit chooses the hosts to read,
          and doctor_node_selector chooses the nodes to report.
      when: "'localhost' not in ansible_limit | default('localhost')"

    - name: Gather the GPU facts
      gpufleet.nvidia.gpu_facts:
        driver_root: "{{ doctor_driver_root | default('/run/nvidia/driver', true) }}"
      register: __doctor_facts
      ignore_unreachable: true
      failed_when: false

    - name: Note the hosts that could not be read, so that the others can ask Slurm about them
      ansible.builtin.group_by:
        key: gpufleet_unread
      changed_when: false
      when: __doctor_facts.ansible_facts is undefined

    - name: Find the host's scheduler, and its state in Slurm
      gpufleet.nvidia._host_report:
        scheduler: "{{ upgrade_scheduler | default('') }}"
        node_name: "{{ upgrade_node_name | default('') }}"
        peers: "{{ groups.gpufleet_unread | default([]) }}"
      register: __doctor_report
      ignore_unreachable: true
      failed_when: false
      when: __doctor_facts.ansible_facts is defined

- name: Diagnose the GPU nodes
  hosts: localhost
  connection: local
  gather_facts: false
  vars:
    __doctor_hosts: "{{ query('ansible.builtin.inventory_hostnames', hosts_pattern | default('all:!localhost', true)) }}"
    __doctor_rows: >-
      {%- set rows = [] -%}
      {%- for host in __doctor_hosts | map('extract', hostvars) if host.__doctor_facts is defined -%}
      {%- set name = host.upgrade_node_name | default(host.inventory_hostname, true) -%}
      {%- set facts = host.__doctor_facts.ansible_facts.nvidia | default(none) -%}
      {%- set _ = rows.append({'name': name, 'facts': facts, 'report': host.__doctor_report}) -%}
      {%- endfor -%}
      {{ rows }}
  tasks:
    - name: Check the extra variables
      gpufleet.nvidia._check_variables:
        playbook: doctor

    - name: Find the first failing check of each node
      gpufleet.nvidia.fleet_info:
        kubeconfig: "{{ operands_kubeconfig | default(omit, true) }}"
        context: "{{ operands_context | default(omit, true) }}"
        node_selector: "{{ doctor_node_selector | default(omit, true) }}"
        hosts: "{{ __doctor_rows | items2dict(key_name='name', value_name='facts') }}"
        host_reports: "{{ __doctor_rows | items2dict(key_name='name', value_name='report') }}"
      register: doctor_result

    - name: Print the summary
      ansible.builtin.debug:
        msg: "{{ doctor_result.summary }}"

    - name: Publish the outcome
      ansible.builtin.set_stats:
        aggregate: false
        data:
          gpufleet_doctor:
            healthy: "{{ doctor_result.healthy }}"
            states: "{{ doctor_result.states }}"
            versions: "{{ doctor_result.versions }}"
            summary: "{{ doctor_result.summary }}"

    - name: Write the JSON report
      ansible.builtin.copy:
        dest: "{{ doctor_json | expanduser | realpath }}"
        content: "{{ doctor_result | dict2items | rejectattr('key', 'in', ['changed', 'failed', 'warnings']) | items2dict | to_json }}\n"
        mode: "0644"
      diff: false
      when: doctor_json | default('', true) | length > 0

    - name: Write the HTML report
      ansible.builtin.copy:
        dest: "{{ doctor_html | expanduser | realpath }}"
        content: "{{ doctor_result | gpufleet.nvidia.fleet_page }}"
        mode: "0644"
      diff: false
      when: doctor_html | default('', true) | length > 0

    - name: Write the support bundle
      gpufleet.nvidia._support_bundle:
        dest: "{{ doctor_bundle | string | expanduser | realpath }}"
        kubeconfig: "{{ operands_kubeconfig | default(omit, true) }}"
        context: "{{ operands_context | default(omit, true) }}"
        node_selector: "{{ doctor_node_selector | default(omit, true) }}"
        hosts: "{{ __doctor_rows | items2dict(key_name='name', value_name='facts') }}"
        host_reports: "{{ __doctor_rows | items2dict(key_name='name', value_name='report') }}"
      register: __doctor_bundle
      when: doctor_bundle | default('', true) | string | length > 0

    - name: Say where the support bundle is
      ansible.builtin.debug:
        msg: "{{ __doctor_bundle.summary }}"
      when: __doctor_bundle is not skipped

    - name: Fail if a node is unhealthy and doctor_fail_if_broken is set
      ansible.builtin.fail:
        msg: "Broken: {{ doctor_result.states.broken }}. Degraded: {{ doctor_result.states.degraded }}. {{ doctor_result.summary[0] }}"
      when:
        - doctor_fail_if_broken | default(false, true) | bool
        - doctor_result.states.broken + doctor_result.states.degraded > 0 or doctor_result.nodes | length == 0
