# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""This module holds the documentation that the cluster modules share."""

from __future__ import annotations

from textwrap import indent

_ROLLOUT_OPTIONS = r"""
node_selector:
  description:
    - The scope, as a mapping of labels or as a selector for C(kubectl -l). No other node starts, whoever runs next.
    - Without it, a manual upgrade widens the scope to all nodes, unless it sets a state.
  type: raw
canary:
  description: Nodes that must pass validation before any other starts. They need not match the selector.
  type: list
  elements: str
order:
  description: Nodes to start first, in exactly this order. Of the others, idle ones go first and blocked ones last.
  type: list
  elements: str
topology_key:
  description:
    - A node label, such as V(nvidia.com/gpu.clique). Nodes with the same value upgrade together and count as one.
    - It overrides C(upgradePolicy.topologyKey).
  type: str
rollback:
  description: If the rollout halts, store the last good driver again and roll back to it. The task still fails.
  type: bool
waves:
  description: Running totals of nodes, such as V([1, "10%"]). It overrides C(upgradePolicy.waves).
  type: list
  elements: raw
  version_added: 0.2.0
soak:
  description: How long a wave must stay healthy before the next, such as V(30m). It overrides C(upgradePolicy.soak).
  type: str
  version_added: 0.2.0
max_failures:
  description: A count or a share of failed nodes that do not halt it. It overrides C(upgradePolicy.maxFailures).
  type: raw
  version_added: 0.2.0
windows:
  description:
    - When nodes may start, such as V(Sat 02:00-06:00 Europe/Berlin). Give a list, or text with semicolons.
    - It overrides C(upgradePolicy.windows). An empty list means always.
  type: raw
  version_added: 0.2.0
freezes:
  description: Dates on which no node starts, such as V(2027-03-01/2027-03-14). It overrides C(upgradePolicy.freezes).
  type: list
  elements: raw
  version_added: 0.2.0
state:
  description:
    - V(paused) and V(aborted) store that state, and the task does not wait.
    - V(running) resumes the rollout or, if it is halted, accepts its failures so far. Only
      M(gpufleet.nvidia.driver_upgrade) acts on that value.
  type: str
  choices: [running, paused, aborted]
  version_added: 0.2.0
plan:
  description:
    - The C(plan) that a preview returned, or the path of its JSON file on the host that runs the module.
    - The rollout takes no other node and evicts no other job, whoever advances it. The plan's own options apply.
    - A plan for another cluster or another spec is refused.
  type: raw
  version_added: 0.2.0
"""


class ModuleDocFragment:
    DOCUMENTATION = r"""
attributes:
  check_mode:
    description: The module reports every write and its impact. Its server-side dry runs need permission to patch.
    support: full
  diff_mode:
    description: The module shows each object before and after, without credentials.
    support: full
options: {}
"""

    CONNECTION = r"""
requirements:
  - python >= 3.11
  - kubernetes >= 37
  - pydantic >= 2.14
  - PyYAML
  - urllib3 >= 2.3
  - PySocks, for a SOCKS proxy
notes:
  - Each connection option except O(api_timeout) can be set by an environment variable. Its name is C(K8S_AUTH_)
    followed by the option or its alias in capitals.
  - If the variables name one server and the options name another, only the proxy variables are used.
options:
  kubeconfig:
    description:
      - The path of a kubeconfig, or its content as a mapping.
      - Without it, E(KUBECONFIG) is used, then the credentials of the pod that this runs in, then C(~/.kube/config).
    type: raw
  context:
    description: The kubeconfig's context to use.
    type: str
  host:
    description: The API server's URL.
    type: str
  api_key:
    description: A bearer token.
    type: str
  username:
    description: The user for basic authentication.
    type: str
  password:
    description: The password for basic authentication.
    type: str
  validate_certs:
    description: Whether to verify the API server's certificate.
    type: bool
    aliases: [verify_ssl]
  ca_cert:
    description: The certificate file of the CA that signed the API server's certificate.
    type: path
    aliases: [ssl_ca_cert]
  client_cert:
    description: The file of a client certificate.
    type: path
    aliases: [cert_file]
  client_key:
    description: The file of the client certificate's private key.
    type: path
    aliases: [key_file]
  proxy:
    description: The URL of an HTTP or SOCKS5 proxy.
    type: str
  no_proxy:
    description: Hosts to reach without the proxy, separated by commas.
    type: str
  proxy_headers:
    description: Headers for the proxy.
    type: dict
    suboptions:
      proxy_basic_auth:
        description: C(user:password), sent as C(Proxy-Authorization).
        type: str
      basic_auth:
        description: C(user:password), sent as C(Authorization).
        type: str
      user_agent:
        description: The value of the C(User-Agent) header.
        type: str
  persist_config:
    description: Write refreshed tokens back to the kubeconfig.
    type: bool
  impersonate_user:
    description: The user to impersonate. It overrides C(as) in the kubeconfig.
    type: str
  impersonate_groups:
    description: The groups to impersonate.
    type: list
    elements: str
  api_timeout:
    description: How many seconds to retry one request after a 429, a 5xx or a lost connection.
    type: int
    default: 30
"""

    WAITING = r"""
notes:
  - On a local connection the module runs inside the controller's own Python and prints progress while it waits.
    On any other host it runs as an ordinary module, without progress.
options:
  wait:
    description: Wait until everything is ready, and fail if that takes longer than O(wait_timeout).
    type: bool
    default: false
  wait_timeout:
    description: How many seconds to wait.
    type: int
    default: 1800
"""

    UNREADY = r"""
options:
  max_unready:
    description:
      - How many nodes may be down in a task that succeeds. It is a count, or a share of the GPU nodes such as V(2%).
      - The summary and the conditions list those nodes. A node that the task may have brought down is never excused.
    type: raw
    default: 0
    version_added: 0.2.0
"""

    ROLLOUT = f"options:{indent(_ROLLOUT_OPTIONS, '  ')}"

    RESOURCE = rf"""
options:
  rollout:
    description:
      - If the spec calls for a driver upgrade, its GPURollout is stored first, with these options of
        M(gpufleet.nvidia.driver_upgrade). Use this beside the operator, which starts nodes as soon as it sees a spec.
    type: dict
    version_added: 0.2.0
    suboptions:{indent(_ROLLOUT_OPTIONS, "      ")}
  takeover:
    description:
      - Stop NVIDIA's GPU Operator, adopt everything that it runs, and retire its Helm release. No driver restarts.
      - Versions and settings that O(src) or O(spec) does not name stay as they are, also on later runs.
      - Without this option, the module writes nothing while the GPU Operator runs.
    type: bool
    default: false
  reset_defaults:
    description:
      - Move the versions and settings that a takeover has kept to our defaults. This can change the driver.
      - With O(src) or O(spec), that is all that they do not name. Without, it is the defaults of the GPU Operator's
        release, and what you had chosen stays.
    type: bool
    default: false
    version_added: 0.2.0
  vaulted:
    description: The action plugin passes values from a vault in this option. Do not set it yourself.
    type: dict
    version_added: 0.2.0
  strict:
    description:
      - Refuse unknown fields. With V(false) they give a warning and are left out.
      - A few top-level chart values that resemble none of the spec's fields only give a warning either way.
      - Values that cannot be read, such as those in another file or under an unknown key, are refused either way.
      - So is an unknown key that is meant to switch the driver or the toolkit off.
    type: bool
    default: true
"""
