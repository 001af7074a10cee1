---
- name: Validate the variables
  gpufleet.nvidia._check_role_variables:
    prefixes: [sentinel]

- name: Find the Python that the unit runs
  ansible.builtin.setup:
    gather_subset: ["!all", "!min", python]
  when: ansible_facts.python is undefined

- name: Check the host and plan the sentinel
  gpufleet.nvidia.sentinel_plan_info:
    state: "{{ __sentinel_settings.state }}"
    wait: "{{ __sentinel_settings.wait }}"
    allow_disruption: "{{ __sentinel_settings.allow_disruption }}"
    checksums:
      /etc/systemd/system/gpufleet-sentinel.service: "{{ lookup('template', 'gpufleet-sentinel.service.j2') | checksum }}"
      /usr/local/lib/gpufleet/agent.pyz: "{{ lookup('gpufleet.nvidia._agent_file', 'agent.pyz', checksum=true) }}"
      /usr/local/lib/gpufleet/pynvml.py: "{{ lookup('gpufleet.nvidia._agent_file', 'pynvml.py', checksum=true) }}"
  register: __sentinel_plan
  when: ansible_facts.python is defined
