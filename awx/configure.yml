---
# This playbook needs the collection awx.awx, and the environment variables CONTROLLER_HOST and CONTROLLER_OAUTH_TOKEN.
# ansible-playbook awx/configure.yml -e gpufleet_awx_project=gpu-config -e gpufleet_awx_cluster_credential=training
#   -e gpufleet_awx_image=registry.example.com/gpufleet-ee:0.2.0 [-e gpufleet_awx_machine_credential=gpu-hosts]
- name: Create the job templates and the upgrade workflow in AWX
  hosts: localhost
  connection: local
  gather_facts: false
  vars:
    gpufleet_awx_organization: Default
    # This is the path of this directory in the AWX project.
    gpufleet_awx_directory: awx
    gpufleet_awx_machine_credential: ""
    __survey:
      name: ""
      description: ""
      spec: >-
        {%- set questions = [] -%}
        {%- for name in __survey_variables -%}
        {%- set _ = questions.append({'variable': name, 'required': false} | combine(gpufleet_awx_questions[name])) -%}
        {%- endfor -%}
        {{ questions }}
  vars_files: vars/templates.yml
  tasks:
    - name: Check that the required variables are set
      ansible.builtin.fail:
        msg: Set gpufleet_awx_project, gpufleet_awx_cluster_credential and gpufleet_awx_image. Nothing was changed.
      when: "[gpufleet_awx_project, gpufleet_awx_cluster_credential, gpufleet_awx_image] | select('undefined') | length > 0"

    - name: Register the execution environment
      awx.awx.execution_environment:
        name: gpufleet
        organization: "{{ gpufleet_awx_organization }}"
        image: "{{ gpufleet_awx_image }}"

    - name: Create an empty inventory for the cluster, and one for its nodes
      awx.awx.inventory:
        name: "{{ item }}"
        organization: "{{ gpufleet_awx_organization }}"
      loop: [GPU cluster, GPU nodes]

    - name: Add the cluster as the source of the node inventory
      awx.awx.inventory_source:
        name: GPU nodes
        inventory: GPU nodes
        organization: "{{ gpufleet_awx_organization }}"
        source: scm
        source_project: "{{ gpufleet_awx_project }}"
        source_path: "{{ gpufleet_awx_directory }}/nodes.gpufleet.yml"
        credential: "{{ gpufleet_awx_cluster_credential }}"
        execution_environment: gpufleet
        overwrite: true
        overwrite_vars: true
        update_on_launch: true

    - name: Create the job templates
      awx.awx.job_template:
        name: "{{ item.name }}"
        organization: "{{ gpufleet_awx_organization }}"
        project: "{{ gpufleet_awx_project }}"
        playbook: "{{ gpufleet_awx_directory }}/playbooks/{{ item.playbook }}.yml"
        execution_environment: gpufleet
        inventory: "{{ 'GPU nodes' if __on_hosts else 'GPU cluster' }}"
        credentials: "{{ [gpufleet_awx_cluster_credential] + ([gpufleet_awx_machine_credential] if __on_hosts else []) }}"
        job_type: "{{ item.job_type | default('run') }}"
        diff_mode: "{{ item.job_type | default('run') == 'check' }}"
        ask_job_type_on_launch: "{{ item.playbook in ['cluster', 'hosts', 'uninstall'] }}"
        ask_inventory_on_launch: "{{ item.playbook == 'hosts' }}"
        ask_limit_on_launch: "{{ item.playbook == 'hosts' }}"
        survey_enabled: true
        survey_spec: "{{ __survey }}"
      vars:
        __survey_variables: "{{ item.survey }}"
        __on_hosts: "{{ item.on_hosts | default(false) and gpufleet_awx_machine_credential | length > 0 }}"
      loop: "{{ gpufleet_awx_templates }}"
      loop_control:
        label: "{{ item.name }}"

    - name: Create the upgrade workflow
      awx.awx.workflow_job_template:
        name: GPU upgrade with approval
        organization: "{{ gpufleet_awx_organization }}"
        survey_enabled: true
        survey_spec: "{{ __survey }}"
        workflow_nodes: "{{ gpufleet_awx_workflow }}"
      vars:
        __survey_variables: "{{ gpufleet_awx_upgrade_survey }}"
