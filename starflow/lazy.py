"""Names that are imported on first use, so that a command loads only the modules that it needs."""

import re
import sys
from collections.abc import Callable

_IMPORT = re.compile(r"(?m)^    from (starflow[\w.]*) import (\([^)]*\)|.*)")


def exports(name: str) -> tuple[list[str], Callable[[str], object]]:
    """The `__all__` and `__getattr__` of a module that imports its names under TYPE_CHECKING."""
    module = sys.modules[name]
    source = module.__loader__.get_source(name)  # type: ignore[union-attr]
    homes = {
        each: home
        for home, names in _IMPORT.findall(re.sub("#.*", "", source))
        for each in re.findall(r"\w+", names)
        if each != "as"
    }

    def find(each: str) -> object:
        if each not in homes:
            raise AttributeError(f"module {name!r} has no attribute {each!r}")
        value = getattr(__import__(homes[each], fromlist=[each]), each)
        setattr(module, each, value)
        return value

    return sorted(homes), find
