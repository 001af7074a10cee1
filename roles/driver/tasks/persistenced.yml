---
- name: Plan nvidia-persistenced, now that the packages have brought its unit
  gpufleet.nvidia._persistenced_plan_info:
    allow_disruption: "{{ __driver_plan.has_consent }}"
  register: __driver_persistenced

- name: Configure nvidia-persistenced
  when: __driver_persistenced.pending
  block:
    - name: Prepare the changes
      ansible.builtin.import_tasks: ../../common/tasks/begin.yml
      vars:
        __common_plan: "{{ __driver_persistenced }}"

    - name: Turn persistence mode on where the unit turns it off
      ansible.builtin.template:
        src: persistenced.conf.j2
        dest: /etc/systemd/system/nvidia-persistenced.service.d/gpufleet.conf
        mode: "0644"
      when: __driver_persistenced.write | length > 0

    - name: Remove that drop-in where the unit no longer needs it
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      loop: "{{ __driver_persistenced.remove }}"

    # Unlike `systemctl enable`, a link does not reload systemd, and needs no [Install] section, which Ubuntu's unit lacks.
    - name: Start nvidia-persistenced at boot
      ansible.builtin.file:
        src: "{{ __driver_persistenced.unit.path }}"
        dest: /etc/systemd/system/multi-user.target.wants/nvidia-persistenced.service
        state: link
        follow: false
      when: __driver_persistenced.unit.enable

    - name: Start nvidia-persistenced
      ansible.builtin.import_tasks: ../../common/tasks/start_unit.yml
      vars:
        __common_plan: "{{ __driver_persistenced }}"
        __common_unit: "{{ __driver_persistenced.unit }}"
