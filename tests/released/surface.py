"""A description of the public surface, which a later release may add to and never change."""

import dataclasses
import enum
import functools
import inspect
import typing

import typer

import oxicuda_py as ox
from oxicuda_py import cli

PROMISED_BASES = ("Error", "Warning", "Recommender", "BaseEstimator", "RegressorMixin")


def describe():
    """A flat mapping from each public thing to what a program may rely on about it."""
    surface = {}
    for name in ox.__all__:
        thing = getattr(ox, name)
        surface |= _of_class(name, thing) if inspect.isclass(thing) else _of_callable(name, thing)
    app = cli._app()
    functions = {each.callback.__name__: each.callback for each in app.registered_commands}
    for name, command in typer.main.get_command(app).commands.items():
        surface |= _of_command(f"oxicuda {name}", command, functions[name].__annotations__)
    return surface


def _is_ours(thing):
    return getattr(thing, "__module__", "").startswith("oxicuda_py")


def _of_class(name, cls):
    bases = [base.__name__ for base in cls.__mro__[1:] if base.__name__.endswith(PROMISED_BASES)]
    surface = {f"{name} is a {base}": True for base in bases}
    if not issubclass(cls, Exception):
        surface |= _of_callable(name, cls)
    if dataclasses.is_dataclass(cls):
        surface |= {f"{name}.{field.name}": "attribute" for field in dataclasses.fields(cls)}
    members = {
        key: v for base in filter(_is_ours, cls.__mro__[::-1]) for key, v in vars(base).items()
    }
    for member, value in members.items():
        if isinstance(value, property | functools.cached_property):
            surface[f"{name}.{member}"] = "attribute"
        elif inspect.isfunction(value) and _is_ours(value):
            surface |= _of_callable(f"{name}.{member}", value)
    return {key: value for key, value in surface.items() if "._" not in key}


def _of_callable(name, function):
    surface, required = {}, []
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else position
        is_required = parameter.default is parameter.empty and parameter.kind.name != "VAR_KEYWORD"
        surface[f"{name}({parameter.name})"] = [
            place,
            None if is_required else repr(parameter.default),
        ]
        required += [parameter.name] * is_required
    return surface | {f"{name} requires": required}


def _choices(annotation):
    if isinstance(annotation, enum.EnumType):
        return [member.value for member in annotation]
    return [choice for part in typing.get_args(annotation) for choice in _choices(part)]


def _of_command(name, command, annotations):
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    surface = {f"{name} arguments": [[p.name, p.nargs, p.required] for p in arguments]}
    options = [p for p in command.params if p.param_type_name == "option"]
    surface[f"{name} requires"] = [p.opts[0] for p in options if p.required]
    for option in options:
        default = getattr(option.default, "value", option.default)
        for flag in option.opts + option.secondary_opts:
            surface[f"{name} {flag}"] = {"default": default, "takes_value": not option.is_flag}
            surface |= {f"{name} {flag} {c}": True for c in _choices(annotations[option.name])}
            if option.multiple:
                surface[f"{name} {flag} repeats"] = True
    return surface
