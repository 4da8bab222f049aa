"""A function that was passed to `hb.run` is stored as source, which imports what it uses by path.

Formats 1 to 3 wrote two paths that have since moved.

Whenever a module that such source can import moves, add its old path here.
"""

from dataclasses import fields, replace
from typing import Any

from hbounds.core.usercode.source import UserCode

_MOVED = {
    "hbounds.errors": "hbounds.core.errors",
    "hbounds.usercode.source": "hbounds.core.usercode.source",
}


def with_present_imports(hypothesis: Any) -> Any:
    """A stored hypothesis set whose code can be run. Its id is that of the set as stored."""
    for field in fields(hypothesis):
        code = getattr(hypothesis, field.name)
        if isinstance(code, UserCode):
            source = code.source
            for old, new in _MOVED.items():
                source = source.replace(f"import_module({old!r})", f"import_module({new!r})")
            hypothesis = replace(hypothesis, **{field.name: replace(code, source=source)})
    return hypothesis
