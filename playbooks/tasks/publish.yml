---
# AWX shows this as the job's artifacts, and hands it to the later jobs of a workflow as a variable. So its name must
# be that of no variable of ours. __publish_results are the results so far, of which the last says how things stand.
- name: Publish the outcome
  ansible.builtin.set_stats:
    aggregate: false
    data: "{{ {'gpufleet_' ~ __publish_as: __publish_outcome} }}"
  vars:
    __publish_ran: "{{ __publish_results | reject('skipped') | list }}"
    __publish_last: "{{ __publish_ran | last | default({'failed': true}) }}"
    __publish_impacts: "{{ __publish_ran | map(attribute='impact') | select('defined') | list }}"
    __publish_passed: "{{ [] if ansible_check_mode else __publish_ran[:-1] | map(attribute='reasons', default=[]) | flatten }}"
    __publish_outcome:
      preview: "{{ ansible_check_mode }}"
      revision: "{{ awx_project_revision | default('') }}"
      changed: "{{ __publish_ran | select('changed') | length > 0 }}"
      failed: "{{ __publish_last is failed }}"
      ready: "{{ __publish_last.ready | default(false) }}"
      reasons: "{{ __publish_last.reasons | default([__publish_last.msg | default('')] | select) }}"
      blockers: "{{ __publish_ran | map(attribute='blockers', default=[]) | flatten | unique }}"
      impact:
        restarts: "{{ __publish_impacts | map(attribute='restarts') | combine }}"
        upgrades: "{{ __publish_impacts | map(attribute='upgrades') | flatten | unique }}"
        evictions: "{{ __publish_impacts | map(attribute='evictions') | flatten | unique }}"
      summary: >-
        {{ __publish_ran | select('changed') | map(attribute='summary') | flatten
           | reject('in', __publish_passed) | unique or __publish_last.summary | default([]) }}
