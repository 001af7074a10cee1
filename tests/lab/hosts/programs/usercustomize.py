"""This file keeps the bytecode of Ansible's modules on a test host, which would compile them again for each task."""

import _imp
import atexit
import gc
import marshal
import os
import zipimport
from importlib.machinery import SourceFileLoader
from importlib.util import source_hash

_CACHE = "/var/cache/lab-bytecode"


def _compile(path, source):
    entry = f"{_CACHE}/{source_hash(source).hex()}"
    try:
        with open(entry, "rb") as file:
            code = marshal.loads(file.read())
    except FileNotFoundError:
        code = compile(source, path, "exec", dont_inherit=True)
        os.makedirs(_CACHE, exist_ok=True)
        with open(f"{entry}.{os.getpid()}", "wb") as file:
            marshal.dump(code, file)
        os.replace(file.name, entry)
    _imp._fix_co_filename(code, path)
    return code


# A module lives for a fraction of a second, a tenth of which would go into collecting garbage.
gc.disable()
atexit.register(gc.freeze)
zipimport._compile_source = _compile
SourceFileLoader.source_to_code = lambda _loader, source, path, **_options: _compile(path, source)
