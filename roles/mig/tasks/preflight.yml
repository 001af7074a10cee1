---
- name: Validate the variables
  gpufleet.nvidia._check_role_variables:
    prefixes: [mig]

- name: Find the Python that the unit runs
  ansible.builtin.setup:
    gather_subset: ["!all", "!min", python]
  when: ansible_facts.python is undefined

- name: Check the GPUs and plan the layout
  gpufleet.nvidia.mig_plan_info:
    state: "{{ __mig_settings.state }}"
    config: "{{ __mig_settings.config }}"
    allow_disruption: "{{ __mig_settings.allow_disruption }}"
    checksums:
      /etc/systemd/system/gpufleet-mig.service: "{{ lookup('template', 'gpufleet-mig.service.j2') | checksum }}"
      /usr/local/lib/gpufleet/agent.pyz: "{{ lookup('gpufleet.nvidia._agent_file', 'agent.pyz', checksum=true) }}"
      /usr/local/lib/gpufleet/pynvml.py: "{{ lookup('gpufleet.nvidia._agent_file', 'pynvml.py', checksum=true) }}"
  register: __mig_plan
  when: ansible_facts.python is defined

- name: Record the plan
  gpufleet.nvidia._role_report:
    plan: "{{ __mig_plan }}"
    is_done: false
  register: mig_result
  when: __mig_plan.steps is defined
