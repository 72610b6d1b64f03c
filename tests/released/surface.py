"""Prints, as JSON, the public surface of the gguf_tools that Python finds. Its argument is the path of convert.py.

It is a script that imports nothing from the tests, so that it can describe any release.
"""

import dataclasses
import importlib
import inspect
import json
import re
import subprocess
import sys
from typing import is_typeddict

import gguf_tools

INSIDE_RESULTS = "Fault", "InspectedTensor", "Verdict"
FLAGS_IN_HELP = re.compile(r"^  (-[\w-]+(?:(?:, | / )-[\w-]+)*)( \S)?", re.MULTILINE)


def public_objects():
    findings = importlib.import_module("gguf_tools.findings")
    exported = {name: getattr(gguf_tools, name) for name in gguf_tools.__all__}
    return {name: getattr(findings, name) for name in INSIDE_RESULTS} | exported


def call_facts(name, function):
    """Each is something that a caller may rely on, and that an optional parameter at the end leaves true."""
    parameters = list(inspect.signature(function).parameters.values())
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    yield f"{name}() needs only [{', '.join(each.name for each in named if each.default is each.empty)}]"
    for position, each in enumerate(parameters):
        if each.kind is each.VAR_POSITIONAL:
            yield f"{name}() takes any number of arguments"
        elif each.kind is each.VAR_KEYWORD:
            yield f"{name}() takes options"
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"{name}() takes {each.name} at position {position}"
        if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"{name}() takes {each.name} by keyword"
        if each.default is not each.empty:
            yield f"{name}() has {each.name}={each.default!r}"


def class_facts(name, kind):
    if is_typeddict(kind):
        yield from (f"{name} may have {key}" for key in kind.__optional_keys__)
        return
    yield from call_facts(name, kind)
    yield from (f"{name} is a {base.__name__}" for base in kind.__mro__[1:-1])
    if dataclasses.is_dataclass(kind):
        yield f"{name} is a dataclass"
        yield from (f"{name} has {field.name}" for field in dataclasses.fields(kind))
    for member, value in inspect.getmembers(kind):
        if isinstance(value, property):
            yield f"{name} has {member}"
        elif inspect.isfunction(value) and not member.startswith("_"):
            yield from call_facts(f"{name}.{member}", value)


def library_facts():
    yield from (f"{name} is exported" for name in gguf_tools.__all__)
    for name, value in public_objects().items():
        if inspect.isclass(value):
            yield from class_facts(name, value)
        elif callable(value):
            yield from call_facts(name, value)


def help_of(*arguments):
    return subprocess.check_output([sys.executable, *arguments, "--help"], text=True)


def flag_facts(command, text):
    for flags, value in FLAGS_IN_HELP.findall(text):
        for flag in re.split(", | / ", flags):
            yield f"{command} takes {flag}{' with a value' * bool(value)}"


def command_facts(script):
    yield from flag_facts("convert.py", help_of(script))
    text = help_of("-m", "gguf_tools")
    yield from flag_facts("gguf-convert", text)
    for command in re.findall(r"^  (\w+)", text.partition("\nCommands:")[2], re.MULTILINE):
        yield from flag_facts(f"gguf-convert {command}", help_of("-m", "gguf_tools", command))


def homes():
    """The modules that define a public name, as pickles record them, and the packages that export it."""
    found = {"gguf_tools.version": ["__version__"]}
    for name, value in public_objects().items():
        module = getattr(value, "__module__", "")
        while "." in module:
            if name in getattr(sys.modules[module], "__all__", ()) or module == value.__module__:
                found.setdefault(module, []).append(name)
            module = module.rpartition(".")[0]
    return found


if __name__ == "__main__":
    print(json.dumps({"homes": homes(), "facts": sorted({*library_facts(), *command_facts(sys.argv[1])})}, indent=1))
