---
# AWX shows the outcome as the job's artifacts, and passes it to the later jobs of a workflow as an extra variable.
# Its name must therefore differ from every variable of the collection.
- name: Publish the outcome
  gpufleet.nvidia._report:
    lines: "{{ __publish_lines | default([]) }}"
    stats: "{{ {'gpufleet_' ~ __publish_name: __publish_outcome} }}"
  vars:
    __publish_outcome: "{{ __publish_results | gpufleet.nvidia._outcome(ansible_check_mode, awx_project_revision | default('')) }}"
