---
# ansible-playbook [-i hosts] gpufleet.nvidia.quarantine -e quarantine_nodes=gpu-3 -e "quarantine_reason='Xid 79'"
#   [-e quarantine_drain=true] [--check]
# Once the node is repaired: -e quarantine_nodes=gpu-3 -e quarantine_state=released
- name: Check the variables
  hosts: "{{ 'localhost' if 'localhost' in ansible_limit | default('localhost') else 'all' }}"
  connection: local
  gather_facts: false
  tasks:
    - name: Check the variables before any host is contacted
      gpufleet.nvidia._check_variables:
        playbook: quarantine
        refusals:
          - if: "{{ 'localhost' not in ansible_limit | default('localhost') }}"
            msg: quarantine_nodes chooses the nodes, so leave --limit out, or add localhost to it.
        quarantine:
          nodes: "{{ quarantine_nodes | default('') }}"
          state: "{{ quarantine_state | default('') }}"
          drain: "{{ quarantine_drain | default('') }}"
      run_once: true  # noqa: run-once[task]
      register: __quarantine

- name: Find the schedulers of the named hosts
  hosts: "{{ hostvars.localhost.__quarantine.nodes | default([]) | intersect(groups.all) or '!all' }}"
  gather_facts: false
  vars_files: &variables [vars/upgrade.yml, vars/quarantine.yml]
  tasks:
    - name: Locate the host
      ansible.builtin.import_tasks: tasks/quarantine/locate_host.yml
      vars:
        __quarantine_peers: []

- name: Find the nodes
  hosts: localhost
  connection: local
  gather_facts: false
  vars_files: *variables
  tasks:
    - name: Look for the nodes in what is known so far
      ansible.builtin.import_tasks: tasks/quarantine/locate_nodes.yml

# A few hosts are enough as a rule, so the others are contacted only if those do not know.
- name: Ask other hosts what Slurm knows
  hosts: "{{ 'all:!localhost' if hostvars.localhost.__quarantine_places.ask_peers_about | default([]) else '!all' }}"
  gather_facts: false
  serial: [10, 100%]
  vars_files: *variables
  tasks:
    - name: Locate the host
      ansible.builtin.import_tasks: tasks/quarantine/locate_host.yml
      vars:
        __quarantine_peers: "{{ hostvars.localhost.__quarantine_places.ask_peers_about }}"
      when: inventory_hostname not in __quarantine_run.nodes

    - name: Look for the nodes in what is known so far
      ansible.builtin.import_tasks: tasks/quarantine/locate_nodes.yml

    # A result is registered only for the hosts of this batch.
    - name: Note where the nodes are, for the next plays
      ansible.builtin.set_fact:
        __quarantine_places: "{{ __quarantine_places }}"
      delegate_to: localhost
      delegate_facts: true
      run_once: true  # noqa: run-once[task]

    - name: Ask no further host once the nodes are found
      ansible.builtin.meta: end_play
      when: __quarantine_places.ask_peers_about | length == 0

- name: Quarantine or release the nodes of Slurm
  hosts: >-
    {{ (['localhost'] if hostvars.localhost.__quarantine_places.ask_peers_about | default([]) else [])
       + hostvars.localhost.__quarantine_places.slurm | default({}) | list or '!all' }}
  gather_facts: false
  vars_files: *variables
  tasks:
    - name: Refuse the nodes that no host knows of
      ansible.builtin.import_tasks: tasks/quarantine/locate_nodes.yml
      vars:
        __quarantine_is_final: true
      when: hostvars.localhost.__quarantine_places.ask_peers_about | length > 0

    # The last play reports a failure, once the nodes of Kubernetes have had their turn.
    - name: Tell Slurm
      gpufleet.nvidia._slurm_quarantine:
        nodes: "{{ hostvars.localhost.__quarantine_places.slurm[inventory_hostname] }}"
        state: "{{ __quarantine_run.state }}"
        reason: "{{ __quarantine_run.reason }}"
        user: "{{ awx_user_name | default('') }}"
        drain: "{{ __quarantine_run.drain }}"
        health_checks: "{{ upgrade_health_checks | default(omit, true) }}"
      become: true
      register: __quarantine_in_slurm
      failed_when: false
      ignore_unreachable: true
      when: inventory_hostname in hostvars.localhost.__quarantine_places.slurm

- name: Quarantine or release the nodes of Kubernetes, and report
  hosts: localhost
  connection: local
  gather_facts: false
  vars_files: *variables
  vars:
    __quarantine_slurm_results: >-
      {{ __quarantine_places.slurm | list | map('extract', hostvars, '__quarantine_in_slurm') | map('default', __quarantine_unasked) }}
    __quarantine_unasked: {failed: true, msg: "A host of Slurm is outside --limit."}
    __quarantine_results: "{{ __quarantine_slurm_results + [quarantine_result] }}"
  tasks:
    - name: Change the nodes and publish the outcome
      block:
        - name: Tell Kubernetes
          gpufleet.nvidia._quarantine:
            kubeconfig: "{{ operands_kubeconfig | default(omit, true) }}"
            context: "{{ operands_context | default(omit, true) }}"
            names: "{{ __quarantine_places.kubernetes | list }}"
            hosts: "{{ __quarantine_places.kubernetes }}"
            state: "{{ __quarantine_run.state }}"
            reason: "{{ __quarantine_run.reason }}"
            user: "{{ awx_user_name | default('') }}"
            drain: "{{ __quarantine_run.drain }}"
            wait_timeout: "{{ upgrade_wait_timeout | default(omit, true) }}"
          register: quarantine_result
          failed_when: false
          when: __quarantine_places.kubernetes | length > 0

        - name: Report the outcome
          gpufleet.nvidia._report:
            result: "{{ __quarantine_results | gpufleet.nvidia._merged_result(ansible_check_mode) }}"
      always:
        - name: Publish the outcome
          ansible.builtin.import_tasks: tasks/publish.yml
          vars:
            __publish_name: quarantine
            __publish_results: "{{ __quarantine_results }}"
