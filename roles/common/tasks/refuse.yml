---
- name: Refuse to disrupt GPU work without consent
  gpufleet.nvidia._fail_host:
    refused_plan: "{{ __common_plan }}"
