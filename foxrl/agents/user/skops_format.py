"""A fitted regressor in the skops format, which builds only the types that its reader trusts.

Trust comes from the regressor that the user names, never from the file.
"""

import sys
from typing import Any

from foxrl.errors import FoxrlError

_CONTAINERS = {"collections.OrderedDict", "collections.defaultdict"}


def dumps(model: Any, regressor: Any) -> bytes | None:
    """Serialise a fitted copy of `regressor`, or give None if it could not be read back."""
    from skops import io

    try:
        loads(data := bytes(io.dumps(model)), regressor)
    except Exception:  # skops fails in many ways on what it cannot store, such as a lambda or a pandas Series
        return None
    return data


def loads(data: bytes, regressor: Any) -> Any:
    from skops import io

    named = {*io.get_untrusted_types(data=io.dumps(regressor))}
    packages = {"sklearn", *map(_package, named)}
    needed = io.get_untrusted_types(data=data)
    if strange := [name for name in needed if name not in named | _CONTAINERS and not _is_class_of(name, packages)]:
        raise FoxrlError(
            f"The stored model holds a {strange[0]}, which is no part of the regressor that was named, so it was not "
            "opened. Give the regressor that was trained, or train a new run."
        )
    return io.loads(data, trusted=needed)


def _package(name: str) -> str:
    return name.partition(".")[0]


def _is_class_of(name: str, packages: set[str]) -> bool:
    """Say whether one of the packages defines that class, without importing anything."""
    module, _, attribute = name.rpartition(".")
    found = vars(sys.modules[module]).get(attribute) if module in sys.modules else None
    return isinstance(found, type) and _package(found.__module__) in packages
