"""Everything that a program can be written against, one line each. Run it to print the present list."""

import dataclasses
import inspect
import os

import typer
from support.stub import stub_model

import fieldwise
from fieldwise.cli.main import app
from fieldwise.core import results
from fieldwise.serve.app import create_app
from fieldwise.serve.service import Service


def python_lines():
    named = {name: getattr(fieldwise, name) for name in fieldwise.__all__}
    named |= {name: getattr(results, name) for name in ("Option", "ReviewReason", "Usage")}  # reached through a Result
    for name, thing in named.items():
        yield f"name {name}"
        if not inspect.isclass(thing):
            yield from parameter_lines(name, thing)
            continue
        yield from (f"class {name} is {base.__name__}" for base in thing.__mro__[1:] if base.__name__ in named)
        if dataclasses.is_dataclass(thing):
            yield from (f"attribute {name}.{f.name}" for f in dataclasses.fields(thing) if f.name[0] != "_")
        for member, found in inspect.getmembers(thing):
            if isinstance(found, property) and member[0] != "_":
                yield f"attribute {name}.{member}"
            elif inspect.isfunction(getattr(found, "__func__", found)) and (member[0] != "_" or member == "__init__"):
                yield from parameter_lines(f"{name}.{member}", found)


def parameter_lines(name, function):
    """A call that works today needs no argument but these, so the required ones are one line together."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    yield f"call {name} requires ({', '.join(p.name for p in parameters if p.default is p.empty)})"
    for place, parameter in enumerate(parameters):
        yield f"call {name} takes {parameter.name}"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"call {name} takes {parameter.name} at {place}"


def command_lines():
    group = typer.main.get_command(app)
    for name, command in {"": group, **group.commands}.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        yield from (f"command {name} argument {place} {p.name}" for place, p in enumerate(arguments))
        for option in (p for p in command.params if p not in arguments):
            yield from (f"command {name} {flag}{'' if option.is_flag else ' VALUE'}" for flag in option.opts)
            yield from [f"command {name} reads {option.envvar}"] * bool(option.envvar)


def route_lines():
    server = create_app(Service(engine=stub_model()._engine))
    yield from (f"route {method} {route.path}" for route in server.routes for method in route.methods)
    for name, schema in server.openapi()["components"]["schemas"].items():
        yield from (f"body {name} has {key}" for key in schema.get("properties", ()))


def surface():
    return sorted({*python_lines(), *command_lines(), *route_lines()})


if __name__ == "__main__":
    print(*surface(), sep=os.linesep)
