"""Writes the pages of the reference that come from the docstrings and from the command.

Run it with `make reference`.
"""

import inspect
import re
import textwrap
from enum import Enum
from pathlib import Path
from typing import get_args

import typer

import oxicuda_py as ox
from oxicuda_py.cli import _app

FOLDER = Path(__file__).resolve().parent / "reference"
NOTICE = "<!-- Generated from {}. Change those, and run `make reference`. -->"
SECTIONS = {
    "Reading and writing": "read_interactions Interactions ValueRule Choices write_table",
    "Models": "SLIM EASE Recommender Plan load refit",
    "Recommending": "ItemModel Recommendations",
    "Tuning and judging": "tune TuningResult split evaluate backtest Evaluation",
    "Regression": "Ridge2FoldCV soft_threshold",
}
# Users build these themselves. Functions return the other classes.
CONSTRUCTED = (ox.Interactions, ox.SLIM, ox.EASE, ox.Ridge2FoldCV)
WIDTH = 88


def anchor_of(title):
    return re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")


def link(title):
    return f"[{title}](#{anchor_of(title)})"


def table(heads, rows):
    lines = (heads, ["---"] * len(heads), *rows)
    return "\n".join(f"| {' | '.join(c.replace('|', '&#124;') for c in line)} |" for line in lines)


def entries(text):
    """The name, the type and the description of each entry in a section of a docstring."""
    for head, body in re.findall(r"^(\S.*)\n?((?: +.*\n?)*)", text, re.MULTILINE):
        name, _, kind = head.partition(" : ")
        yield name, kind, " ".join(body.split())


def described(thing):
    """A docstring in NumPy's style, as paragraphs and tables."""
    text = (inspect.getdoc(thing) or "").replace("``", "`")
    summary, *sections = re.split(r"^(\w+)\n-{3,}\n", text, flags=re.MULTILINE)
    yield summary.strip()
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title in ("Parameters", "Attributes"):
            rows = [
                (", ".join(f"`{each}`" for each in name.split(", ")), kind, meaning)
                for name, kind, meaning in entries(body)
            ]
            yield table((title[:-1], "Type", "Meaning"), rows)
        else:
            for name, kind, meaning in entries(body):
                yield f"**{title}** {name}{kind and f' ({kind})'}. {meaning}".strip()


def call(name, function):
    """Its signature without the annotations, since the tables have the types."""
    bare = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "cls")
    ]
    words = re.sub("=<.*?>", "=…", str(inspect.Signature(bare))).replace("'", '"')
    lines = textwrap.fill(name + words, WIDTH, subsequent_indent="    ", break_long_words=False)
    return f"```text\n{lines}\n```"


def members(cls):
    """Those that the class itself documents. scikit-learn adds some that are not ours."""
    for name, member in vars(cls).items():
        if not (name.startswith("_") or re.fullmatch(r"set_\w+_request", name)):
            member = getattr(member, "__func__", member)
            if hasattr(member, "__get__") and type(member).__name__ != "member_descriptor":
                yield name, member


def of_class(cls):
    name = cls.__name__
    if cls in CONSTRUCTED:
        yield call(f"ox.{name}", cls.__init__)
    yield from described(cls)
    if cls is not ox.Recommender and issubclass(cls, ox.Recommender):
        yield f"It also has the attributes and methods of {link('Recommender')}."
    own = {n: member for n, member in members(cls) if member.__doc__}
    methods = {n: member for n, member in own.items() if inspect.isfunction(member)}
    if properties := [n for n in own if n not in methods]:
        rows = [(f"`{n}`", " ".join(own[n].__doc__.split())) for n in properties]
        yield table(("Property", "Meaning"), rows)
    if handed_on := [m.__qualname__ for m in methods.values() if hasattr(m, "__wrapped__")]:
        yield f"These methods can be called on it directly: {', '.join(map(link, handed_on))}."
    for method_name, method in methods.items():
        if not hasattr(method, "__wrapped__"):
            yield f"#### {name}.{method_name}"
            yield call(method_name, method)
            yield from described(method)


def library_page():
    public = {name: getattr(ox, name) for name in ox.__all__}
    errors = [
        n for n, each in public.items() if inspect.isclass(each) and issubclass(each, Exception)
    ]
    sections = {title: names.split() for title, names in SECTIONS.items()}
    if unplaced := public.keys() - {*errors, *(n for names in sections.values() for n in names)}:
        raise LookupError(f"Give {', '.join(sorted(unplaced))} a place in SECTIONS.")
    yield NOTICE.format("the docstrings")
    yield "# The library"
    yield "These are all the public names. The examples assume `import oxicuda_py as ox`."
    rows = [(link(title), ", ".join(map(link, names))) for title, names in sections.items()]
    yield table(("Subject", "Names"), [*rows, (link("Errors and warnings"), "")])
    for title, names in sections.items():
        yield f"## {title}"
        for name in names:
            yield f"### {name}"
            if inspect.isclass(public[name]):
                yield from of_class(public[name])
            else:
                yield call(f"ox.{name}", public[name])
                yield from described(public[name])
    yield "## Errors and warnings"
    yield "A file that is missing or cannot be written raises Python's own `OSError`."
    rows = []
    for name in sorted(errors, key=lambda name: ("Warning" in name, "Recsys" not in name, name)):
        bases = (base.__name__ for base in public[name].__bases__)
        kinds = ", ".join(f"`{base}`" for base in bases if not base.startswith("_"))
        rows.append((f"`{name}`", kinds, inspect.getdoc(public[name])))
    yield table(("Name", "It is a", "Meaning"), rows)


def value_of(option, kind):
    """What follows the flag. Typer's own words for it differ between its releases."""
    while get_args(kind):  # Annotated, optional or a list
        kind = get_args(kind)[0]
    if issubclass(kind, Enum):
        return ", ".join(f"`{choice.value}`" for choice in kind)
    words = {bool: "", int: "N", float: "NUMBER", Path: "FILE", str: "TEXT"}
    return option.metavar or words[kind]


def option_row(option, kind):
    flags = ", ".join(f"`{flag}`" for flag in (*option.opts, *option.secondary_opts))
    default = option.default[0] if isinstance(option.default, list) else option.default
    note = " Required." if option.required else f" Default: {default}." if default else ""
    return flags, value_of(option, kind).replace("|", " or "), option.help + note


def command_page():
    program = typer.main.get_command(app := _app())
    kinds = {
        each.callback.__name__: each.callback.__annotations__ for each in app.registered_commands
    }
    yield NOTICE.format("the command's options and docstrings")
    yield "# The command"
    yield (
        "This page has what `oxicuda COMMAND --help` prints. `oxicuda --version` prints the "
        "release,\nand `python -m oxicuda_py` is the same program. "
        "[Conventions of the command](conventions.md) describes\nits messages and exit statuses."
    )
    rows = [(link(name), each.help.split("\n")[0]) for name, each in program.commands.items()]
    yield table(("Command", "What it does"), rows)
    first_shown = {}
    for name, command in program.commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        panels = {None: [(f"`{each.metavar}`", "", each.help) for each in arguments]}
        for option in (each for each in command.params if each not in arguments):
            row = option_row(option, kinds[name][option.name])
            panels.setdefault(option.rich_help_panel, []).append(row)
        usage = ["oxicuda", name, *(each.metavar for each in arguments), "[OPTIONS]"]
        yield f"## {name}"
        yield f"```text\n{' '.join(usage)}\n```"
        yield inspect.cleandoc(command.help)
        if own := panels.pop(None):
            yield table(("Argument or option", "Value", "Meaning"), own)
        shared = {p: first_shown[key] for p in panels if (key := tuple(panels[p])) in first_shown}
        if shared:
            yield f"It also takes these options: {'; '.join(map(link, shared.values()))}."
        for panel in (each for each in panels if each not in shared):
            title, _, remark = panel.rstrip(")").partition(" (")
            heading = first_shown[tuple(panels[panel])] = f"{title} ({name})"
            yield f"### {heading}"
            yield remark and f"{remark.capitalize()}."
            yield table(("Option", "Value", "Meaning"), panels[panel])


PAGES = {FOLDER / "library.md": library_page, FOLDER / "command.md": command_page}


def text_of(page):
    return "\n\n".join(filter(None, PAGES[page]())) + "\n"


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(text_of(path), "utf-8")
