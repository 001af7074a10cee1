---
__operator_variables:
  state: "{{ operator_state }}"
  namespace: "{{ operator_namespace | default('') }}"
  duration: "{{ operator_duration | default('') }}"
  listen_address: "{{ operator_listen_address | default('') }}"
  listen_port: "{{ operator_listen_port | default('') }}"
  lease_namespace: "{{ operator_lease_namespace | default('') }}"
  lease_duration: "{{ operator_lease_duration | default('') }}"
  environment: "{{ operator_environment | default('') }}"
  image: "{{ operator_image | default('') }}"
  replicas: "{{ operator_replicas | default('') }}"
  resources: "{{ operator_resources | default('') }}"
  pod_template: "{{ operator_pod_template | default('') }}"
  user: "{{ operator_user | default('') }}"
  python: "{{ operator_python | default('') }}"
  collections_path: "{{ operator_collections_path | default('') }}"
  kubeconfig: "{{ operator_kubeconfig | default('') }}"
  context: "{{ operator_context | default('') }}"
  allow_disruption: "{{ operator_allow_disruption | default('') }}"
# A survey's unanswered question arrives as an empty string, which counts as unset.
__operator_given: "{{ __operator_variables | dict2items | rejectattr('value', 'in', ['', none]) | items2dict }}"
# A unit on the controller itself goes on with what this run has.
__operator_inherited:
  python: "{{ ansible_playbook_python }}"
  collections_path: "{{ role_path | regex_replace('/ansible_collections/gpufleet/nvidia/roles/operator$', '') }}"
  kubeconfig: "{{ lookup('env', 'K8S_AUTH_KUBECONFIG') or lookup('env', 'KUBECONFIG') }}"
  context: "{{ lookup('env', 'K8S_AUTH_CONTEXT') }}"
