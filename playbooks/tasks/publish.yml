---
# AWX shows this as the job's artifacts, and hands it to the later jobs of a workflow as a variable. So its name must
# be that of no variable of ours.
- name: Publish the outcome
  ansible.builtin.set_stats:
    aggregate: false
    data: "{{ {'gpufleet_' ~ __publish_as: __publish_outcome} }}"
  vars:
    __publish_outcome: "{{ __publish_results | gpufleet.nvidia._outcome(ansible_check_mode, awx_project_revision | default('')) }}"
