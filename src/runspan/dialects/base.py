"""What runspan needs to know of one tracer's attributes."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from runspan.spans import Attributes


class Dialect(NamedTuple):
    markers: tuple[str, ...]
    """Attributes, any of which makes a span a GenAI span."""
    namespaces: tuple[str, ...]
    """The prefixes of its attributes and events, on any span. Such a span may hold a prompt."""
    usage: tuple[str, ...]
    """The prefixes of the attributes that state tokens or cost."""
    renames: Mapping[str, str]
    """The standard name of each attribute that differs by its name alone."""
    translate: Callable[[Attributes], Attributes]
    """Gives any further standard attributes. Those that a span has already are not replaced."""
    scopes: tuple[str, ...] = ()
    """The prefixes of the names of its tracers, whose spans may start with no attribute."""
    read_name: Callable[[str, Attributes], None] | None = None
    """Corrects the translated attributes by what only the span's name tells."""
