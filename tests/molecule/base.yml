---
# All scenarios share this configuration. To run one, change to tests/ and run:
# molecule --base-config molecule/base.yml test --scenario-name lifecycle
prerun: false
driver:
  name: default
provisioner:
  name: ansible
  config_options:
    defaults:
      callback_plugins: ${MOLECULE_PROJECT_DIRECTORY}/molecule/callbacks:${MOLECULE_PROJECT_DIRECTORY}/lab/callbacks
      # By default, ansible-playbook polls its workers a thousand times a second, which wastes CPU.
      internal_poll_interval: 0.01
    ssh_connection:
      pipelining: true
      # These are Ansible's defaults without compression, which only costs CPU on a loopback device.
      ssh_args: -o ControlMaster=auto -o ControlPersist=60s
  playbooks:
    create: ../create.yml
    converge: ../converge.yml
    destroy: ../destroy.yml
verifier:
  name: testinfra
  options:
    # Each test continues from the state in which the previous test left the hosts.
    exitfirst: true
    durations: "20"
scenario:
  test_sequence: [create, converge, verify, destroy]
