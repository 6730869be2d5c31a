"""Let pyiceberg 0.12 load variant, geometry and geography columns, and write them back unchanged.

It has no variant, and spells the other two with quotes that Java neither writes nor reads.
"""

import re
from functools import cache
from typing import Any

from pydantic import PrivateAttr
from pyiceberg.types import IcebergType, ListType, MapType, PrimitiveType

_OPAQUE = re.compile(r"variant|geo(?:metry|graphy)\s*(?:\(.*\))?", re.IGNORECASE)


class OpaqueType(PrimitiveType):
    """A type whose values are carried over, and never looked at. It holds its own spelling."""

    root: str
    _stored: Any = PrivateAttr(None)

    def __new__(cls, *_: Any, **__: Any) -> "OpaqueType":
        # pyiceberg's types are singletons by their arguments, of which a copy passes none.
        return object.__new__(cls)

    @classmethod
    def stored_as(cls, spelling: str, arrow_type: Any) -> "OpaqueType":
        # Validation would take its text for the name of one of pyiceberg's types.
        made = cls.model_construct(spelling)
        made._stored = arrow_type
        return made

    @property
    def stored(self) -> Any:
        """For a variant in one file group, its Arrow type."""
        return self._stored


@cache
def support_opaque_types() -> None:
    """From now on, in all of this process: a catalog builds its table before we can see it."""
    parse = IcebergType.handle_primitive_type
    IcebergType.handle_primitive_type = staticmethod(  # type: ignore[method-assign,assignment]
        lambda text, handler: _opaque(text) or parse(text, handler)  # type: ignore[operator]
    )
    for container in (ListType, MapType):
        container.__init__ = _taking_opaque(container.__init__)  # type: ignore[method-assign]


def _opaque(value: Any) -> OpaqueType | None:
    if not (isinstance(value, str) and _OPAQUE.fullmatch(value)):
        return None
    return OpaqueType.stored_as(value, None)


def _taking_opaque(init: Any) -> Any:
    def wrapped(self: Any, *values: Any, **named: Any) -> None:
        init(self, *values, **{name: _opaque(value) or value for name, value in named.items()})

    return wrapped
