---
# ComputeDomains run their own IMEX.
- name: Look again for jobs that need IMEX
  gpufleet.nvidia.gpu_holders:
    affected_by: restart
    if_found: fail
    consent_variable: fabric_manager_allow_disruption
  when: __fabric_manager_plan.stop | length > 0 and not __fabric_manager_plan.has_consent

# Unlike `systemctl mask`, a link does not reload systemd.
- name: Mask IMEX
  ansible.builtin.file:
    src: /dev/null
    dest: /etc/systemd/system/nvidia-imex.service
    state: link
    follow: false

- name: Stop and disable IMEX
  ansible.builtin.import_tasks: ../../common/tasks/remove.yml
