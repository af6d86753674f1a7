"""Options that are declared once, as the fields of a dataclass, and shared between commands."""

import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import wraps
from typing import Any

from oxicuda_py.cli.options import Files


def with_option_groups(command: Callable[..., Any]) -> Callable[..., Any]:
    """Show Typer the fields of each dataclass parameter, and hand the command the dataclass."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(groups[name]).parameters.values()
        else:
            parameters.append(parameter)

    logs = [p.name for p in parameters if Files in getattr(p.annotation, "__metadata__", ())]

    @wraps(command)
    def gathered(**values: Any) -> Any:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        for name in logs:
            values[name] = Files(values[name]) if values[name] else None
        return command(**values)

    flat = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    vars(gathered)["__signature__"] = inspect.Signature(flat)
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return gathered


def given(group: Any) -> dict[str, Any]:
    """The options of a group that the user set. The library's defaults stand for the rest."""
    values = vars(group).items()
    return {name: plain(value) for name, value in values if value is not None}


def plain(value: Any) -> Any:
    return value.value if isinstance(value, Enum) else value
