---
namespace: gpufleet
name: nvidia
version: 0.2.0
readme: README.md
authors:
  - gpufleet.nvidia maintainers
description: Installs NVIDIA's drivers, runs the GPU Operator's operands on Kubernetes, and tells first what a change will disturb
license:
  - GPL-3.0-or-later
tags: [cloud, infrastructure, kubernetes, nvidia, gpu]
dependencies: {}
build_ignore:
  - .*
  - '*.tar.gz'
  - build
  - changelogs/.plugin-cache.yaml
  - Makefile
  - playbooks/collections
  - pyproject.toml
  - requirements-*.txt
  - tests
