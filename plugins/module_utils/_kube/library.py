"""The `kubernetes` package. What only an OIDC login needs is imported when it comes to one."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

# Each with the one callable that the package takes from it while it is imported.
_DEFERRED = {"requests_oauthlib": "OAuth2Session", "oauthlib.oauth2": "", "dateutil.parser": "parse"}


class _Deferred(ModuleType):
    """Any other name that is asked for comes from the real module."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name == _DEFERRED[self.__name__]:
            return lambda *args, **kwargs: self._real(name)(*args, **kwargs)
        return self._real(name)

    def _real(self, name: str) -> Any:
        _withdraw()
        return getattr(import_module(self.__name__), name)


def _withdraw() -> None:
    for name in _DEFERRED:
        if isinstance(sys.modules.get(name), _Deferred):
            del sys.modules[name]


@contextmanager
def _deferring() -> Iterator[None]:
    sys.modules.update({name: _Deferred(name) for name in _DEFERRED if name not in sys.modules})
    try:
        yield
    finally:
        _withdraw()


with _deferring():
    from kubernetes import config
    from kubernetes.client import Configuration
    from kubernetes.client.rest import RESTClientObject

__all__ = ["Configuration", "RESTClientObject", "config"]
