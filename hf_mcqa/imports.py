"""Late imports: torch takes seconds to load, and some libraries are optional."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from hf_mcqa.errors import SettingsError


def lazy_exports(package: str, exports: dict[str, list[str]]) -> tuple[list[str], Callable[[str], Any]]:
    """A package's `__all__` and `__getattr__`, given the public names of each of its modules."""
    homes = {name: module for module, names in exports.items() for name in names}

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{homes[name]}"), name)

    return sorted(homes), load


def import_extra(module: str, extra: str) -> Any:
    """Import an optional library, or say which extra installs it."""
    library = module.partition(".")[0]
    if find_spec(library) is None:
        raise SettingsError(f'This needs {library}. In the hf-mcqa checkout, run: pip install ".[{extra}]"')
    return import_module(module)
