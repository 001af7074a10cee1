---
- name: Refuse to remove drivers
  ansible.builtin.fail:
    msg: driver_state=absent does not apply to an upgrade. Remove drivers with gpufleet.nvidia.hosts. Nothing was changed.
  when: driver_state | default('') == 'absent'

- name: Validate the variables of the roles
  ansible.builtin.import_tasks: validate_role_variables.yml

- name: Refuse to act if only a plan was asked for
  ansible.builtin.import_tasks: refuse_plan_files.yml

- name: Refuse one plan for both hosts and driver pods
  ansible.builtin.fail:
    msg: A plan is either for drivers on hosts or for a spec. Preview and approve them in separate runs. Nothing was changed.
  when: __upgrade_has_spec and ('plan' in __upgrade_rollout or __upgrade_file_variables | length > 0)

- name: Note the named hosts of this play, since those without a driver version are left to the upgrade of driver pods
  ansible.builtin.set_fact:
    __upgrade_named_hosts: "{{ (__upgrade_canary + __upgrade_order) | select('in', ansible_play_hosts_all) | list }}"

- name: Connect
  ansible.builtin.import_tasks: rollout/connect.yml

- name: Plan the change of the host's driver
  when: not __rollout_work.only_sets_state
  block:
    - name: Run the driver role's preflight checks
      ansible.builtin.include_role:
        name: gpufleet.nvidia.driver
        tasks_from: preflight
      vars:
        # A host whose GPUs cannot run the driver is left out, and the others go on.
        __driver_fails_if_blocked: false

    - name: Keep the plan, which later runs of the role would overwrite
      ansible.builtin.set_fact:
        __upgrade_role_plan: "{{ driver_result }}"

- name: Enrol the host
  ansible.builtin.import_tasks: rollout/enrol.yml
  vars:
    __rollout_role_plan: "{{ __upgrade_role_plan | default({}) }}"

- name: Print what would change on the host
  ansible.builtin.debug:
    msg: >-
      {{ driver_result.summary | reject('in', driver_result.consent_refusals if __upgrade_is_drained else []) | list
         + (['The host is drained first, so consent is needed only for processes that the drain leaves.'] if __upgrade_is_drained else [])
         + (['The sentinel does not report Ready. Run gpufleet.nvidia.hosts to see why.'] if __upgrade_is_unready else []) }}
  vars:
    __upgrade_is_drained: "{{ driver_result.needs_consent and __rollout_enrolment.scheduler != 'none' }}"
    __upgrade_is_unready: "{{ not (driver_result.pending or driver_result.was_ready | default(true)) }}"
  when: not __rollout_work.only_sets_state
