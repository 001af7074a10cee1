---
- name: Write the JSON report and its page
  ansible.builtin.copy:
    dest: "{{ __doctor_files[item] | expanduser | realpath }}"
    content: "{{ doctor_result | gpufleet.nvidia.fleet_page if item == 'html' else __doctor_report_data | to_json ~ __doctor_newline }}"
    mode: "0644"
  vars:
    __doctor_report_data: "{{ doctor_result | dict2items | rejectattr('key', 'in', ['changed', 'failed', 'warnings']) | items2dict }}"
    __doctor_newline: "\n"
  loop: "{{ __doctor_files | list }}"
  diff: false

- name: Write the support bundle
  gpufleet.nvidia._support_bundle:
    dest: "{{ doctor_bundle | string | expanduser | realpath }}"
    kubeconfig: "{{ operands_kubeconfig | default(omit, true) }}"
    context: "{{ operands_context | default(omit, true) }}"
    node_selector: "{{ doctor_node_selector | default(omit, true) }}"
    hosts: "{{ __doctor_rows | items2dict(key_name='name', value_name='facts') }}"
    host_reports: "{{ __doctor_rows | items2dict(key_name='name', value_name='report') }}"
  register: __doctor_bundle
  when: doctor_bundle | default('', true) | string | length > 0
