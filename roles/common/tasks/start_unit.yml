---
- name: Look again for containers that a reload of systemd would leave without GPUs
  gpufleet.nvidia.gpu_holders:
    affected_by: daemon_reload
    if_found: "{{ 'fail' if __common_unit.reload == 'required' and not __common_plan.has_consent else 'report' }}"
    consent_variable: "{{ __common_plan.consent_variable }}"
  register: __common_at_risk
  when: __common_unit.reload != ''

- name: Start the unit, and quote its log if that fails
  block:
    - name: Reload systemd and start {{ __common_unit.name }}
      ansible.builtin.systemd_service:
        name: "{{ __common_unit.name }}"
        state: "{{ 'restarted' if __common_unit.start else omit }}"
        no_block: "{{ __common_no_block | default(false) }}"
        daemon_reload: "{{ __common_unit.reload == 'required' or __common_at_risk.holders | default(none) == [] }}"
  rescue:
    - name: Read the log of {{ __common_unit.name }}
      ansible.builtin.command:  # noqa: command-instead-of-module
        argv: [journalctl, --quiet, --output=cat, --lines=12, "--unit={{ __common_unit.name }}"]
      changed_when: false
      register: __common_log

    - name: Fail with the log of {{ __common_unit.name }}
      gpufleet.nvidia._fail_host:
        msg: "{{ __common_unit.name }} did not start. Its log says:\n{{ __common_log.stdout }}"

- name: Record that no work is left for {{ __common_unit.name }}
  gpufleet.nvidia.pending_work:
    names: "{{ __common_unit.markers }}"
    state: absent
  when: __common_unit.markers | length > 0
