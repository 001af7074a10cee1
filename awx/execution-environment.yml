---
# ansible-galaxy collection build --output-path build
# ansible-builder build --file awx/execution-environment.yml --context build/context --tag registry.example.com/gpufleet-ee:0.2.0
version: 3
images:
  base_image:
    name: quay.io/centos/centos:stream10
dependencies:
  python_interpreter:
    package_system: python3
    python_path: /usr/bin/python3
  ansible_core:
    package_pip: ansible-core>=2.19,<2.20
  ansible_runner:
    package_pip: ansible-runner
  # The collection lists its own Python packages in meta/execution-environment.yml.
  galaxy:
    collections:
      - name: built/gpufleet-nvidia-0.2.0.tar.gz
        type: file
  system:
    - openssh-clients [platform:rpm]
    - sshpass [platform:rpm]
additional_build_files:
  - src: ../build/gpufleet-nvidia-*.tar.gz
    dest: built
