"""Reading answers out of the tables, and the answer key out of a model."""

import json


def layers_of(model, kind):
    """Each layer of that class, by the name that it should have."""
    root = type(model).__name__
    return {
        f"{root}.{path}": module for path, module in model.named_modules() if type(module) is kind
    }


def cells(column):
    return [json.loads(cell) for cell in column]


def distinct(column):
    """Null counts as None."""
    return set(column.astype(object).where(column.notna(), None))
