"""Pins what docs/api lists, and the command line. Run this module to record additions."""

import enum
import inspect
import re
from dataclasses import fields, is_dataclass
from pathlib import Path
from pkgutil import resolve_name

import click

from mtml_convex._cli import main

PINNED = Path(__file__).with_name("public_interface.txt")
REFERENCE = Path(__file__).parents[1] / "docs" / "api"
MODULES = ["", ".formulations", ".datasets", ".scores", ".plots", ".model_selection", ".course"]


def documented():
    """Each name on the reference pages, with the members listed for it, or None for all of its own."""
    names = {}
    for page in sorted(REFERENCE.glob("*.md")):
        for name, options in re.findall(r"^::: (\S+)\n((?: +.*\n)*)", page.read_text(encoding="utf-8"), re.MULTILINE):
            listed = re.search(r"members: (?:false|\[([^]]*)\])", options)
            if inspect.ismodule(module := resolve_name(name)):
                names |= {f"{name}.{member}": None for member in module.__all__}
            else:
                names[name] = listed and re.findall(r"\w+", listed[1] or "")
    return names


def signature(function):
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return str(inspect.Signature(bare))


def describe(name, value, members=None):
    if not inspect.isclass(value):
        yield name + (signature(value) if inspect.isroutine(value) else "")
    elif issubclass(value, BaseException):
        yield f"{name}: {value.__base__.__name__}"
    else:
        is_enum = issubclass(value, enum.Enum)
        yield f"{name}: {', '.join(value)}" if is_enum else name + signature(value)
        stored = {field.name for field in fields(value)} if is_dataclass(value) else set()
        # scikit-learn adds the set_…_request methods itself.
        defined = [member for member in vars(value) if not re.match(r"_|set_\w+_request", member)]
        for member in sorted(set(defined if members is None else members) - stored):
            attribute = getattr(value, member)
            yield f"{name}.{member}" + (
                signature(attribute) if inspect.ismethod(attribute) or inspect.isfunction(attribute) else ""
            )


def command_line():
    context = click.Context(main)
    for name in main.list_commands(context):
        for parameter in main.get_command(context, name).params:
            facts = parameter.to_info_dict()
            default = facts["default"] if isinstance(facts["default"], str | int | float) else None
            words = [
                "/".join(parameter.opts + parameter.secondary_opts),
                "|".join(facts["type"].get("choices", ())),
                "required" * parameter.required,
                "repeated" * (parameter.multiple or parameter.nargs == -1),
                f"default={default}" * bool(default),
            ]
            yield " ".join(filter(None, ["mtml", name, *words]))


def interface():
    names = [line for name, members in documented().items() for line in describe(name, resolve_name(name), members)]
    return [*names, *command_line()]


def test_the_interface_is_the_pinned_one():
    pinned = set(PINNED.read_text(encoding="utf-8").splitlines())
    now = set(interface())
    assert not pinned - now, "This breaks users' code, unless all that is new is an optional argument or a choice."
    assert not now - pinned, "Record what is new: python -m tests.test_public_interface"


def test_help_shows_type_aliases_by_name():
    """A module whose signatures name `ArrayLike` needs `from __future__ import annotations`, or it is spelt out."""
    objects = [resolve_name(name) for name in documented()]
    methods = [getattr(kind, name) for kind in filter(inspect.isclass, objects) for name in dir(kind) if name[0] != "_"]
    ours = [one for one in objects + methods if inspect.isfunction(one) or (is_dataclass(one) and inspect.isclass(one))]
    ours += [kind.__init__ for kind in filter(inspect.isclass, objects) if inspect.isfunction(kind.__init__)]
    assert {one.__qualname__ for one in ours if "numpy._typing" in str(inspect.signature(one))} == set()


def test_every_exported_name_is_documented():
    listed = [resolve_name(name) for name in documented()]
    for module in (resolve_name("mtml_convex" + suffix) for suffix in MODULES):
        exported = {name: getattr(module, name) for name in module.__all__}
        assert [n for n, v in exported.items() if not inspect.ismodule(v) and not any(v is one for one in listed)] == []


if __name__ == "__main__":
    PINNED.write_text("".join(line + "\n" for line in interface()), encoding="utf-8")
