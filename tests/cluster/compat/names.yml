# yamllint disable-file
---
# Release 0.1.0 documents these names.
# record.py wrote this file. Do not edit it.
playbooks: [airgap, cluster, doctor, hosts, operator, uninstall, upgrade]
module airgap_info options: [architecture, architecture=aarch64, architecture=x86_64, driver_kernel_modules, driver_kernel_modules=auto,
  driver_kernel_modules=open, driver_kernel_modules=proprietary, driver_source, driver_source=auto, driver_source=distribution,
  driver_source=nvidia, driver_version, spec, src, strict, systems]
module airgap_info results: [images, packages, summary]
module cluster_policy options: [api_key, api_timeout, ca_cert, cert_file, client_cert, client_key, context, force, host, impersonate_groups,
  impersonate_user, key_file, kubeconfig, name, namespace, no_proxy, password, persist_config, proxy, proxy_headers, proxy_headers.basic_auth,
  proxy_headers.proxy_basic_auth, proxy_headers.user_agent, spec, src, ssl_ca_cert, state, state=absent, state=present, state=reconciled,
  state=released, strict, takeover, username, validate_certs, verify_ssl, wait, wait_timeout]
module cluster_policy results: [blockers, changes, impact, impact.evictions, impact.restarts, impact.upgrades, ready, reasons,
  summary]
module compute_domain options: [api_key, api_timeout, ca_cert, cert_file, client_cert, client_key, context, force, host, impersonate_groups,
  impersonate_user, key_file, kubeconfig, name, namespace, no_proxy, password, persist_config, proxy, proxy_headers, proxy_headers.basic_auth,
  proxy_headers.proxy_basic_auth, proxy_headers.user_agent, spec, ssl_ca_cert, state, state=absent, state=present, state=reconciled,
  username, validate_certs, verify_ssl, wait, wait_timeout]
module compute_domain results: [blockers, changes, impact, left, nodes, ready, reasons, summary]
module driver_upgrade options: [api_key, api_timeout, ca_cert, canary, cert_file, client_cert, client_key, context, host,
  impersonate_groups, impersonate_user, key_file, kubeconfig, no_proxy, node_selector, only_auto, order, password, persist_config,
  proxy, proxy_headers, proxy_headers.basic_auth, proxy_headers.proxy_basic_auth, proxy_headers.user_agent, rollback, ssl_ca_cert,
  topology_key, username, validate_certs, verify_ssl, wait, wait_timeout]
module driver_upgrade results: [blockers, changes, impact, impact.evictions, impact.restarts, impact.upgrades, ready, reasons,
  summary]
module fleet_info options: [api_key, api_timeout, ca_cert, cert_file, client_cert, client_key, context, host, hosts, impersonate_groups,
  impersonate_user, key_file, kubeconfig, no_proxy, node_selector, password, persist_config, proxy, proxy_headers, proxy_headers.basic_auth,
  proxy_headers.proxy_basic_auth, proxy_headers.user_agent, ssl_ca_cert, username, validate_certs, verify_ssl]
module fleet_info results: [causes, healthy, nodes, nodes.address, nodes.allocatable, nodes.cause, nodes.clique, nodes.cordoned,
  nodes.driver, nodes.gpus, nodes.host, nodes.kernel, nodes.link, nodes.link=allocatable, nodes.link=discovery, nodes.link=driver,
  nodes.link=host, nodes.link=image, nodes.link=labels, nodes.link=node, nodes.link=operands, nodes.link=sentinel, nodes.link=taints,
  nodes.link=toolkit, nodes.link=upgrade, nodes.link=validator, nodes.name, nodes.needs_upgrade, nodes.next_step, nodes.os,
  nodes.pod, nodes.pool, nodes.product, nodes.ready, nodes.serving, nodes.state, nodes.state=broken, nodes.state=degraded,
  nodes.state=healthy, nodes.state=off, nodes.state=starting, nodes.state=unknown, nodes.state=upgrading, nodes.upgrade_state,
  notes, states, summary, time, versions]
module gpu_cluster options: [additional_namespaces, api_key, api_timeout, ca_cert, cert_file, client_cert, client_key, context,
  force, host, impersonate_groups, impersonate_user, key_file, kubeconfig, name, namespace, no_proxy, password, persist_config,
  proxy, proxy_headers, proxy_headers.basic_auth, proxy_headers.proxy_basic_auth, proxy_headers.user_agent, spec, src, ssl_ca_cert,
  state, state=absent, state=present, state=reconciled, state=released, strict, takeover, username, validate_certs, verify_ssl,
  wait, wait_timeout]
module gpu_cluster results: [blockers, changes, impact, impact.evictions, impact.restarts, impact.upgrades, left, ready, reasons,
  summary]
module gpu_facts options: [driver_root, nvml_binding, timeout]
module gpu_facts results: [ansible_facts, ansible_facts.nvidia, ansible_facts.nvidia.driver, ansible_facts.nvidia.gpus, ansible_facts.nvidia.has_gpu,
  ansible_facts.nvidia.hostname, ansible_facts.nvidia.needs, ansible_facts.nvidia.nvml, ansible_facts.nvidia.pci, ansible_facts.nvidia.problems]
module gpu_node options: [api_key, api_timeout, ca_cert, cert_file, client_cert, client_key, context, holder, host, impersonate_groups,
  impersonate_user, key_file, kubeconfig, name, no_proxy, password, persist_config, proxy, proxy_headers, proxy_headers.basic_auth,
  proxy_headers.proxy_basic_auth, proxy_headers.user_agent, ssl_ca_cert, state, state=drained, state=serving, username, validate_certs,
  verify_ssl, wait, wait_timeout]
module gpu_node results: [blockers, changes, has_slot, holder, impact, ready, reasons, summary]
module mig options: [config, force, nvml_binding, timeout]
module mig results: [gpus, reboot_required, stopped]
module nvidia_driver options: [api_key, api_timeout, ca_cert, cert_file, client_cert, client_key, context, force, host, impersonate_groups,
  impersonate_user, key_file, kubeconfig, name, namespace, no_proxy, password, persist_config, proxy, proxy_headers, proxy_headers.basic_auth,
  proxy_headers.proxy_basic_auth, proxy_headers.user_agent, spec, src, ssl_ca_cert, state, state=absent, state=present, state=reconciled,
  state=released, strict, takeover, username, validate_certs, verify_ssl, wait, wait_timeout]
module nvidia_driver results: [blockers, changes, impact, impact.evictions, impact.restarts, impact.upgrades, ready, reasons,
  summary]
module replay options: [api_key, api_timeout, ca_cert, cert_file, client_cert, client_key, context, duration, host, impersonate_groups,
  impersonate_user, key_file, kubeconfig, lease_duration, lease_name, lease_namespace, listen_address, listen_port, modules,
  no_proxy, password, persist_config, proxy, proxy_headers, proxy_headers.basic_auth, proxy_headers.proxy_basic_auth, proxy_headers.user_agent,
  ssl_ca_cert, username, validate_certs, verify_ssl]
module replay results: [last_pass, passes, ready, reasons, summary]
module sentinel options: [path, state, state=absent, state=checked, state=not_ready, state=ready, timeout]
module sentinel results: [content, ready]
module service_account options: [annotations, api_key, api_timeout, ca_cert, cert_file, client_cert, client_key, component,
  context, create, host, impersonate_groups, impersonate_user, key_file, kubeconfig, name, namespace, no_proxy, owner, owner.apiVersion,
  owner.api_version, owner.kind, owner.name, password, persist_config, proxy, proxy_headers, proxy_headers.basic_auth, proxy_headers.proxy_basic_auth,
  proxy_headers.user_agent, ssl_ca_cert, state, state=absent, state=present, username, validate_certs, verify_ssl, wait, wait_timeout]
module service_account results: [blockers, changes, impact, ready, reasons, summary]
inventory nodes options: [api_key, api_timeout, ca_cert, cache, cache_connection, cache_plugin, cache_prefix, cache_timeout,
  cert_file, client_cert, client_key, compose, context, groups, host, impersonate_groups, impersonate_user, key_file, keyed_groups,
  keyed_groups.default_value, keyed_groups.key, keyed_groups.parent_group, keyed_groups.prefix, keyed_groups.separator, keyed_groups.trailing_separator,
  kubeconfig, leading_separator, no_proxy, node_selector, password, persist_config, plugin, plugin=gpufleet.nvidia.nodes,
  proxy, proxy_headers, proxy_headers.basic_auth, proxy_headers.proxy_basic_auth, proxy_headers.user_agent, ssl_ca_cert, strict,
  use_extra_vars, username, validate_certs, verify_ssl]
inventory nodes results: []
filter fleet_page options: [_input]
filter fleet_page results: [_value]
role container_toolkit variables: [container_toolkit_allow_disruption, container_toolkit_repository, container_toolkit_runtimes,
  container_toolkit_set_as_default, container_toolkit_state, container_toolkit_state=absent, container_toolkit_state=latest,
  container_toolkit_state=present, container_toolkit_timeout, container_toolkit_version]
role driver variables: [driver_allow_disruption, driver_allow_reboot, driver_epel_repository, driver_kernel_modules, driver_kernel_modules=auto,
  driver_kernel_modules=open, driver_kernel_modules=proprietary, driver_module_options, driver_persistence_mode, driver_repository,
  driver_repository_key, driver_source, driver_source=auto, driver_source=distribution, driver_source=nvidia, driver_state,
  driver_state=absent, driver_state=latest, driver_state=present, driver_version]
role fabric_manager variables: [fabric_manager_allow_disruption, fabric_manager_config, fabric_manager_imex, fabric_manager_imex=auto,
  fabric_manager_imex=host, fabric_manager_imex=masked, fabric_manager_imex=unmanaged, fabric_manager_imex_nodes, fabric_manager_timeout]
role mig variables: [mig_allow_disruption, mig_allow_reboot, mig_config, mig_state, mig_state=absent, mig_state=present]
role operands variables: [operands_force, operands_name, operands_namespace, operands_spec, operands_src, operands_state,
  operands_state=absent, operands_state=present, operands_state=reconciled, operands_state=released, operands_strict, operands_takeover,
  operands_wait, operands_wait_timeout]
role operator variables: [operator_allow_disruption, operator_collections_path, operator_context, operator_duration, operator_environment,
  operator_image, operator_kubeconfig, operator_lease_duration, operator_lease_namespace, operator_listen_address, operator_listen_port,
  operator_mode, operator_mode=deployment, operator_mode=foreground, operator_mode=systemd, operator_namespace, operator_pod_template,
  operator_python, operator_replicas, operator_resources, operator_state, operator_state=absent, operator_state=present, operator_user,
  operator_wait]
role sentinel variables: [sentinel_allow_disruption, sentinel_state, sentinel_state=absent, sentinel_state=present, sentinel_timeout,
  sentinel_wait]
playbook variables: [airgap_architecture, airgap_images, airgap_systems, doctor_driver_root, doctor_fail_if_broken, doctor_html,
  doctor_json, doctor_node_selector, hosts_allow_disruption, hosts_allow_reboot, hosts_container_toolkit, hosts_pattern, operator_hosts,
  upgrade_canary, upgrade_drain, upgrade_node_name, upgrade_node_selector, upgrade_order, upgrade_rollback, upgrade_serial,
  upgrade_topology_key, upgrade_wait_timeout]
