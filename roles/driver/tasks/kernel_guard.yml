---
- name: Install the script that pins the kernel
  ansible.builtin.template:
    src: kernel-guard.sh.j2
    dest: /usr/local/lib/gpufleet/kernel-guard
    mode: "0755"

- name: Pin the kernel to those that have modules for this driver
  ansible.builtin.command:
    argv: "{{ __driver_plan.kernel_guard }}"
  changed_when: true

- name: Have apt renew that pin after each update
  ansible.builtin.template:
    src: kernel-guard.conf.j2
    dest: /etc/apt/apt.conf.d/80gpufleet-kernel-guard
    mode: "0644"
