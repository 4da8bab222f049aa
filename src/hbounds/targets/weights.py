"""Class weights: an error on label y costs w_y, whatever is predicted in its place."""

from typing import Annotated, Any

import numpy as np
from pydantic import WithJsonSchema

from hbounds.core.errors import InputError
from hbounds.core.validation import validate
from hbounds.targets.base import Target
from hbounds.targets.class_names import places_of
from hbounds.targets.spec import Cost, Labels, TableReader, TargetSpec


class WeightsSpec(TargetSpec):
    """`values` are the weights of the named `classes`, or else of all in their order."""

    name = "weights"
    form = "{CLASS: W}"
    value_type = Annotated[Any, WithJsonSchema({"type": ["object", "array"]})]
    allows_adversary = True

    @classmethod
    def read(cls, value: Any, read_table: TableReader) -> dict[str, TargetSpec]:
        """From a mapping or a series by class, or from a list or an array."""
        is_named = hasattr(value, "items")
        if not is_named and hasattr(value, "tolist"):
            value = value.tolist()
        if not (is_named or isinstance(value, list | tuple)) or not len(value):
            raise InputError("name a class with its weight, as in {fraud: 20}; the others weigh 1")
        pairs = sorted(value.items(), key=str) if is_named else list(enumerate(value))
        names = tuple(str(name) for name, _ in pairs) if is_named else ()
        weights = tuple(validate(Cost, weight, str(name)) for name, weight in pairs)
        return {"": cls(names, weights)}

    def build(self, labels: Labels) -> Target:
        weights = np.ones(len(labels.classes))
        weights[places_of(self.classes, len(self.values), labels.classes)] = self.values
        return Target.of_weights(self.name, weights)
