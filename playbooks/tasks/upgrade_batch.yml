---
# Ansible runs each task on all hosts before the next, so a host that waited for a slot in the disruption budget would
# block the host that holds the slot. Only __upgrade_lead_host may wait. The others join its batch if a slot is free now.
- name: Stop if a host has become unreachable
  ansible.builtin.fail:
    msg: "{{ ansible_play_hosts_all | difference(ansible_play_hosts) | join(', ') }} became unreachable during the upgrade."
  when: ansible_play_hosts_all | length > ansible_play_hosts | length

- name: Upgrade the hosts of this batch
  when:
    - __upgrade_is_done is undefined
    - inventory_hostname in __upgrade_canary or __upgrade_lead_host not in __upgrade_canary
  block:
    - name: Write the marker file that lets a later run resume
      ansible.builtin.copy:
        dest: "{{ __upgrade_marker_path }}"
        content: "{{ __upgrade_marker | to_json }}"
        mode: "0644"

    - name: Request a slot in the disruption budget for the lead host
      gpufleet.nvidia.gpu_node: &request
        kubeconfig: "{{ operands_kubeconfig | default(omit, true) }}"
        context: "{{ operands_context | default(omit, true) }}"
        name: "{{ __upgrade_node }}"
        state: drained
        holder: upgrade
        wait: false
      delegate_to: localhost
      become: false
      register: __upgrade_lead_slot
      when: __upgrade_must_drain and inventory_hostname == __upgrade_lead_host

    - name: Request slots for the other hosts
      gpufleet.nvidia.gpu_node: *request
      delegate_to: localhost
      become: false
      throttle: 1
      register: __upgrade_slot
      when:
        - __upgrade_must_drain and inventory_hostname != __upgrade_lead_host
        - hostvars[__upgrade_lead_host].__upgrade_lead_slot.has_slot | default(true)

    - name: Upgrade the host
      ansible.builtin.include_tasks: upgrade_host.yml
      when: not __upgrade_must_drain or inventory_hostname == __upgrade_lead_host or __upgrade_slot.has_slot | default(false)

    - name: Remove the marker file from hosts that wait for a later batch
      ansible.builtin.file:
        path: "{{ __upgrade_marker_path }}"
        state: absent
      when: __upgrade_is_done is undefined and not __upgrade_is_unfinished

# This task comes last, so that the other hosts of the batch finish their upgrades.
- name: Stop at the first failure
  ansible.builtin.fail:
    msg: "{{ __upgrade_failure }}"
  when: __upgrade_failure is defined
