"""This plugin lets the tests' playbook runs use Python's bytecode cache for the collection.

Ansible otherwise compiles whatever a task imports again in each worker that it forks.
"""

from importlib.machinery import SourceFileLoader

from ansible.plugins.callback import CallbackBase
from ansible.utils.collection_loader._collection_finder import _AnsibleCollectionPkgLoaderBase

_compile_again = _AnsibleCollectionPkgLoaderBase.get_code


def _get_code(loader, name):
    path = loader._source_code_path
    return SourceFileLoader(name, path).get_code(name) if path else _compile_again(loader, name)


class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME = 2.0, "aggregate", "cached_bytecode"

    def v2_playbook_on_start(self, playbook):
        _AnsibleCollectionPkgLoaderBase.get_code = _get_code
