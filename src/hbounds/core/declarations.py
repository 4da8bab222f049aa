"""Claims about a class's mathematics, which its subclasses do not inherit.

A subclass of a convex loss may compute a function that is not convex. If it inherited
`convex = True`, the solvers would certify false numbers for it. So what a class does not declare
itself is not assumed of it.
"""

from collections.abc import Callable
from typing import Any, ClassVar


def derived(value: Callable[[Any], Any]) -> Any:
    """A declaration that follows from an instance's fields.

    It is a `property`, typed so that it may override a plain class attribute.
    """
    return property(value)


class Declaring:
    """A base class names the claims in `declarations`, and gives each a cautious default.

    Every subclass gets those defaults back, whatever its parent says. It can state a claim again
    in its own body, or keep them all: `class Mine(Parent, keeps_declarations=True)`.
    """

    declarations: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, keeps_declarations: bool = False) -> None:
        super().__init_subclass__()
        if keeps_declarations:
            return
        for ancestor in cls.__mro__[1:]:
            defaults = vars(ancestor)
            for name in defaults.get("declarations", ()):
                if name not in vars(cls):
                    setattr(cls, name, defaults[name])
