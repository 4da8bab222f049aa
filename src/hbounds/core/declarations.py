"""What a class does not declare is not assumed of it, even if its parent declares it."""

from collections.abc import Callable
from typing import Any, ClassVar


def derived(value: Callable[[Any], Any]) -> Any:
    """A declaration that follows from an instance's fields."""
    return property(value)


class Declaring:
    """The attributes named in `declarations` are claims about one class's mathematics.

    A subclass may change the function that they describe, so it gets the cautious defaults back.
    It can state them again, or keep them all: `class Mine(Parent, keeps_declarations=True)`.
    """

    declarations: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, keeps_declarations: bool = False) -> None:
        super().__init_subclass__()
        for base in () if keeps_declarations else cls.__mro__[1:]:
            for name in vars(base).get("declarations", ()):
                if name not in vars(cls):
                    setattr(cls, name, vars(base)[name])
