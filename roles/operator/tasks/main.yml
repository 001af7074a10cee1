---
- name: Check that the settings suit the mode
  gpufleet.nvidia._report:
    failure: >-
      {{ __operator_nothing_to_remove if __operator_removes_foreground else
         __operator_endless if __operator_limits_service else '' }}
  vars:
    __operator_removes_foreground: "{{ __operator_mode == 'foreground' and __operator_state == 'absent' }}"
    __operator_nothing_to_remove: >-
      operator_state=absent needs the operator_mode to remove: systemd or deployment. Nothing was changed.
    __operator_limits_service: >-
      {{ __operator_mode != 'foreground' and __operator_settings.duration | default(0) | string != '0' }}
    __operator_endless: >-
      operator_duration is for operator_mode=foreground. A unit or a Deployment runs until it is removed. Nothing was changed.

- name: Run the operator, or install it
  ansible.builtin.include_tasks: "{{ __operator_mode }}.yml"
  vars:
    __cluster_choice: "{{ __operator_settings }}"

- name: Record the outcome in operator_result
  # With -v, Ansible would print the whole result as one line.
  no_log: true
  ansible.builtin.set_fact:
    operator_result: "{{ operator_result | combine({'failed': operator_result.msg is defined}) }}"

- name: Preview what the installed operator would quarantine
  gpufleet.nvidia.replay:
    # replay needs a module, and this one reads the least.
    modules:
      - gpufleet.nvidia.compute_domain:
          state: reconciled
    quarantine: true
    quarantine_limit: "{{ __operator_settings.quarantine_limit | default(omit) }}"
  vars:
    __cluster_choice: "{{ __operator_settings }}"
  check_mode: true
  changed_when: false
  # A unit's kubeconfig may be only for its own host or user. The summary then says why there is no preview.
  failed_when: false
  register: __operator_preview
  when:
    - ansible_check_mode and operator_result is not failed
    - __operator_mode != 'foreground' and __operator_state == 'present'
    - __operator_settings.quarantine | default(false) | bool

- name: Report the outcome
  gpufleet.nvidia._report:
    lines: "{{ [] if operator_result is failed else __operator_installed_crds + operator_result.summary + __operator_quarantines }}"
    failure: "{{ operator_result.msg | default('') }}"
  vars:
    __operator_installed_crds: "{{ __operator_crds.summary if __operator_crds.changed | default(false) else [] }}"
    __operator_quarantines: >-
      {{ __operator_preview.summary | select('match', 'quarantine: ') | list if 'summary' in __operator_preview
         else ['quarantine: there is no preview. ' ~ __operator_preview.msg] if 'msg' in __operator_preview else [] }}
