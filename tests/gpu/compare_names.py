"""Prints what a stand-in offers that the real library does not. It runs in a process of its own.

Our code runs on the stand-ins, which hold only what it uses, so this checks every name that we use.
"""

import enum
import importlib
import inspect
import re
import sys
import types

import standins


def real_parameters(function):
    """Each overload's parameter names and how many are required, or nothing if it does not say."""
    try:
        parameters = [
            p for p in inspect.signature(function).parameters.values() if p.name != "self"
        ]
    except (ValueError, TypeError):
        for line in re.findall(
            r"^\s*(?:\d+\. )?\w+\(self(?:: [\w.]+)?(.*)\)", function.__doc__ or "", re.M
        ):
            listed = re.split(r", (?=\w+(?::|=|,|$))", line)[1:]
            yield (
                [re.match(r"\w+", each)[0] for each in listed],
                sum("=" not in each for each in listed),
            )
    else:
        if not any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
            yield [p.name for p in parameters], sum(p.default is p.empty for p in parameters)


def fits(ours, real):
    used = [p for p in inspect.signature(ours).parameters.values() if p.name != "self"]
    overloads = list(real_parameters(real))
    if not overloads or any(p.kind == p.VAR_POSITIONAL for p in used):
        return True
    ordered = [p.name for p in used if p.kind != p.KEYWORD_ONLY and p.default is p.empty]
    named = {p.name for p in used} - set(ordered)
    return any(
        names[: len(ordered)] == ordered and named <= set(names) and required <= len(used)
        for names, required in overloads
    )


def differences(ours, real, path):
    is_enum = isinstance(ours, enum.EnumMeta)
    for name in ours.__members__ if is_enum else list(vars(ours)):
        if name.startswith("_") and name != "__init__":
            continue
        member = getattr(ours, name)
        # CuPy sets a stream's attributes as it makes one, and its null stream needs no GPU.
        if not hasattr(getattr(real, "null", real), name):
            yield f"{path}.{name} does not exist"
        elif isinstance(member, property):
            continue
        elif isinstance(member, (type, types.SimpleNamespace)):
            yield from differences(member, getattr(real, name), f"{path}.{name}")
        elif inspect.isfunction(member) and not fits(member, getattr(real, name)):
            yield f"{path}.{name} takes {list(real_parameters(getattr(real, name)))}"


for pair in sys.argv[1:]:
    ours, real = pair.split("=")
    print(
        *differences(getattr(standins, ours), importlib.import_module(real), real), sep="\n", end=""
    )
