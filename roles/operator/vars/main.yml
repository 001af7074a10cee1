---
__operator_mode: "{{ operator_mode | default('foreground', true) }}"
__operator_state: "{{ operator_state | default('present', true) }}"
__operator_variables:
  state: "{{ __operator_state }}"
  namespace: "{{ operator_namespace | default('') }}"
  duration: "{{ operator_duration | default('') }}"
  listen_address: "{{ operator_listen_address | default('') }}"
  listen_port: "{{ operator_listen_port | default('') }}"
  lease_namespace: "{{ operator_lease_namespace | default('') }}"
  lease_duration: "{{ operator_lease_duration | default('') }}"
  quarantine: "{{ operator_quarantine | default('') }}"
  quarantine_limit: "{{ operator_quarantine_limit | default('') }}"
  monitoring: "{{ operator_monitoring | default('') }}"
  monitoring_labels: "{{ operator_monitoring_labels | default('') }}"
  docs_url: "{{ operator_docs_url | default('') }}"
  environment: "{{ operator_environment | default('') }}"
  image: "{{ operator_image | default('') }}"
  replicas: "{{ operator_replicas | default('') }}"
  resources: "{{ operator_resources | default('') }}"
  pod_template: "{{ operator_pod_template | default('') }}"
  user: "{{ operator_user | default('') }}"
  python: "{{ operator_python | default('') }}"
  collections_path: "{{ operator_collections_path | default('') }}"
  kubeconfig: "{{ operator_kubeconfig | default(__operator_shared_kubeconfig, true) }}"
  context: "{{ operator_context | default(operands_context, true) | default('') }}"
  allow_disruption: "{{ operator_allow_disruption | default('') }}"
# operands_kubeconfig is a file on the controller, which a unit on another host cannot read.
__operator_shared_kubeconfig: >-
  {{ operands_kubeconfig | expanduser | realpath
     if operands_kubeconfig | default('', true) and (__operator_mode != 'systemd' or ansible_connection.endswith('local')) else '' }}
# A survey's unanswered question arrives as an empty string, which counts as unset.
__operator_settings: "{{ __operator_variables | dict2items | rejectattr('value', 'in', ['', none]) | items2dict }}"
# A unit on the controller inherits this run's Python, collection and kubeconfig.
__operator_controller_settings:
  python: "{{ ansible_playbook_python }}"
  collections_path: "{{ role_path | regex_replace('/ansible_collections/gpufleet/nvidia/roles/operator$', '') }}"
  kubeconfig: "{{ lookup('env', 'K8S_AUTH_KUBECONFIG') or lookup('env', 'KUBECONFIG') }}"
  context: "{{ lookup('env', 'K8S_AUTH_CONTEXT') }}"
__operator_unit_variables: >-
  {{ (__operator_controller_settings if ansible_connection.endswith('local') else {}) | combine(__operator_settings) }}
__operator_unit: "{{ lookup('gpufleet.nvidia._role_settings', 'operator', given=__operator_unit_variables) }}"
__operator_unit_quarantine: >-
  {{ {'operator_quarantine': true, 'operator_quarantine_limit': __operator_settings.quarantine_limit | default('') | string}
     if __operator_settings.quarantine | default(false) | bool else {} }}
