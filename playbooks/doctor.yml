---
# ansible-playbook gpufleet.nvidia.doctor [-i hosts] [-e doctor_html=fleet.html] [-e doctor_json=fleet.json]
#   [-e doctor_bundle=support.tar.gz]
- name: Gather GPU facts from the inventory's hosts
  hosts: "{{ hosts_pattern | default('all:!localhost', true) }}"
  gather_facts: false
  tasks:
    - name: Check the variables before any host is contacted
      gpufleet.nvidia._check_variables:
        playbook: doctor
        refusals:
          - if: "{{ 'localhost' not in ansible_limit | default('localhost') }}"
            msg: >-
              The report is made on localhost, so write --limit {{ ansible_limit | default('') }},localhost. --limit chooses the hosts
              to read, and doctor_node_selector chooses the nodes to report.
      run_once: true  # noqa: run-once[task]

    - name: Gather the GPU facts
      gpufleet.nvidia.gpu_facts:
        driver_root: "{{ doctor_driver_root | default('/run/nvidia/driver', true) }}"
      vars:
        __doctor_reports_unreachable: true
      register: __doctor_facts
      failed_when: false

    - name: Note the hosts that could not be read, so that the others can ask Slurm about them
      # With -v, Ansible would print them all on one line.
      no_log: true
      ansible.builtin.set_fact:
        __doctor_unread: >-
          {{ ansible_play_hosts | map('extract', hostvars) | rejectattr('__doctor_facts.ansible_facts', 'defined')
             | map(attribute='inventory_hostname') }}
      run_once: true  # noqa: run-once[task]

    - name: Find the host's scheduler, and its state in Slurm
      gpufleet.nvidia._host_report:
        scheduler: "{{ upgrade_scheduler | default('') }}"
        node_name: "{{ upgrade_node_name | default('') }}"
        peers: "{{ __doctor_unread }}"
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
    __doctor_files: >-
      {{ {'json': doctor_json | default(''), 'html': doctor_html | default('')} | dict2items | selectattr('value') | items2dict }}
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

    - name: Report the outcome
      gpufleet.nvidia._report:
        lines: "{{ doctor_result.summary }}"
        stats:
          gpufleet_doctor:
            healthy: "{{ doctor_result.healthy }}"
            states: "{{ doctor_result.states }}"
            versions: "{{ doctor_result.versions }}"
            summary: "{{ doctor_result.summary }}"

    - name: Write the reports that were asked for
      ansible.builtin.include_tasks: "{{ playbook_dir }}/tasks/doctor_files.yml"
      when: __doctor_files | length > 0 or doctor_bundle | default('', true) | string | length > 0

    - name: Finish, and fail if doctor_fail_if_broken applies
      gpufleet.nvidia._report:
        lines: "{{ __doctor_bundle.summary | default('') | split('\n') | select }}"
        failure: "{{ __doctor_failure if doctor_fail_if_broken | default(false, true) | bool and __doctor_is_broken else '' }}"
      vars:
        __doctor_is_broken: "{{ doctor_result.states.broken + doctor_result.states.degraded > 0 or doctor_result.nodes | length == 0 }}"
        __doctor_failure: >-
          Broken: {{ doctor_result.states.broken }}. Degraded: {{ doctor_result.states.degraded }}.
          The report above gives the cause and the next step. Nothing was changed.
