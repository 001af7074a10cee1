---
# All hosts take each task together, so one that waited for a slot would hold up the one that has it. Hence only
# __upgrade_first may wait. The others join its round if a slot is free at once.
- name: Stop, since a host cannot be reached
  ansible.builtin.fail:
    msg: "{{ ansible_play_hosts_all | difference(ansible_play_hosts) | join(', ') }} was lost in mid-upgrade."
  when: ansible_play_hosts_all | length > ansible_play_hosts | length

- name: Take part in this round
  when:
    - __upgrade_is_done is undefined
    - inventory_hostname in __upgrade_canary or __upgrade_first not in __upgrade_canary
  block:
    - name: Note what a later run would need to finish this one
      ansible.builtin.copy:
        dest: "{{ __upgrade_note_path }}"
        content: "{{ __upgrade_note | to_json }}"
        mode: "0644"

    - name: Ask for a slot
      gpufleet.nvidia.gpu_node: &ask
        kubeconfig: "{{ operands_kubeconfig | default(omit, true) }}"
        context: "{{ operands_context | default(omit, true) }}"
        name: "{{ __upgrade_node }}"
        state: drained
        holder: upgrade
        wait: false
      delegate_to: localhost
      become: false
      register: __upgrade_lead
      when: __upgrade_must_drain and inventory_hostname == __upgrade_first

    - name: Ask for further slots
      gpufleet.nvidia.gpu_node: *ask
      delegate_to: localhost
      become: false
      throttle: 1
      register: __upgrade_slot
      when:
        - __upgrade_must_drain and inventory_hostname != __upgrade_first
        - hostvars[__upgrade_first].__upgrade_lead.has_slot | default(true)

    - name: Upgrade the host
      ansible.builtin.include_tasks: upgrade_host.yml
      when: not __upgrade_must_drain or inventory_hostname == __upgrade_first or __upgrade_slot.has_slot | default(false)

    - name: Leave no note on a host that has to wait for the next round
      ansible.builtin.file:
        path: "{{ __upgrade_note_path }}"
        state: absent
      when: __upgrade_is_done is undefined and not __upgrade_is_unfinished

# Only now, so that the other hosts of the round are not left half done.
- name: Stop at the first failure
  ansible.builtin.fail:
    msg: "{{ __upgrade_failure }}"
  when: __upgrade_failure is defined
