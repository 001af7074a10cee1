---
# ansible-playbook gpufleet.nvidia.airgap -e operands_src=values.yaml -e airgap_systems=ubuntu24.04
#   [-e driver_version=580] [-e airgap_images=images.txt]
- name: List the images and packages that an air-gapped site needs
  hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - name: Check the extra variables
      gpufleet.nvidia._check_variables:
        playbook: airgap

    - name: List the images and packages
      gpufleet.nvidia.airgap_info:
        src: "{{ operands_src | default(omit, true) }}"
        spec: "{{ omit if operands_spec | default('') in ['', none] else operands_spec }}"
        strict: "{{ omit if operands_strict | default('') in ['', none] else operands_strict }}"
        systems: "{{ [airgap_systems | default([], true)] | flatten | join(',') | regex_findall('[^,\\s]+') }}"
        architecture: "{{ airgap_architecture | default(omit, true) }}"
        driver_version: "{{ driver_version | default(omit, true) }}"
        driver_kernel_modules: "{{ driver_kernel_modules | default(omit, true) }}"
        driver_source: "{{ driver_source | default(omit, true) }}"
      register: airgap_result

    - name: Write each image with its name on the mirror
      ansible.builtin.copy:
        dest: "{{ airgap_images | expanduser | realpath }}"
        content: |
          {% for image in airgap_result.images %}
          {{ [image.source, image.mirror] | unique | join(' ') }}
          {% endfor %}
        mode: "0644"
      when: airgap_images | default('', true) | length > 0

    - name: Report the outcome
      gpufleet.nvidia._report:
        lines: "{{ airgap_result.summary }}"
        stats:
          gpufleet_airgap:
            images: "{{ airgap_result.images }}"
            packages: "{{ airgap_result.packages }}"
