"""Generates docs/api.md from the public docstrings: `python -m tests.api_reference`."""

import ast
import copy
import importlib
import inspect
import textwrap
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
MODULES = [
    "a2a_async",
    "a2a_async.testing",
    *(f"a2a_async.integrations.{name}" for name in ("langgraph", "pydantic_ai", "openai_agents", "agentscope")),
    "a2a_async.stores",
]
LINE_LENGTH = 100
HEADER = "# API reference\n\nGenerated from the docstrings by `python -m tests.api_reference`.\n"


def parse_definition(value):
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def format_signature(name, node, *, is_method):
    parameters = copy.deepcopy(node.args)
    if is_method:
        del (parameters.posonlyargs or parameters.args)[:1]
    if any(getattr(decorator, "id", "") == "property" for decorator in node.decorator_list):
        return f"{name}: {ast.unparse(node.returns)}"
    prefix = "await " if isinstance(node, ast.AsyncFunctionDef) and not is_generator(node) else ""
    result = f" -> {ast.unparse(node.returns)}" if node.returns and node.name != "__init__" else ""
    return wrap_signature(f"{prefix}{name}(", ast.unparse(parameters), f"){result}")


def wrap_signature(opening, parameters, closing):
    """Return the signature on one line if it fits in LINE_LENGTH, and otherwise with one parameter per line."""
    if len(opening + parameters + closing) <= LINE_LENGTH:
        return opening + parameters + closing
    lines = [""]
    for fragment in parameters.split(", "):
        lines[-1] += f"{fragment}, "
        if sum(map(lines[-1].count, "([")) == sum(map(lines[-1].count, ")]")):
            lines.append("")
    return "\n".join([opening, *(f"    {line.rstrip()}" for line in lines[:-1]), closing])


def is_generator(node):
    return any(isinstance(child, ast.Yield) for child in ast.walk(node))


def format_entry(signature, docstring):
    return f"{signature}\n{textwrap.indent(docstring or '', '    ')}".rstrip()


def is_public_class(value):
    """Return whether `value` is a built-in exception, or has its own entry in the reference."""
    if value.__module__ == "builtins":
        return issubclass(value, Exception)
    return any(value.__name__ in importlib.import_module(name).__all__ for name in MODULES)


def describe_class(name, value):
    """Return the class's entry, followed by one for each public method that it or a private base defines."""
    public_bases = [base for base in value.__mro__[1:] if is_public_class(base)]
    owners = [owner for owner in value.__mro__[::-1] if not any(owner in base.__mro__ for base in public_bases)]
    signature = f"class {name}"
    fields = {}
    methods = {}
    for owner in [owner for owner in owners if owner.__module__.startswith("a2a_async")]:
        for node in parse_definition(owner).body:
            if isinstance(node, ast.AnnAssign) and not node.target.id.startswith("_"):
                fields[node.target.id] = ast.unparse(node)
            elif isinstance(node, ast.Assign) and node.targets[0].id.isupper() and node.targets[0].id[0] != "_":
                fields[node.targets[0].id] = node.targets[0].id
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                methods[node.name] = node
                fields.pop(node.name, None)
    if constructor := methods.get("__init__"):
        signature = format_signature(f"class {name}", constructor, is_method=True)
    docstring = inspect.cleandoc(value.__doc__)
    if parents := [
        base.__name__ for base in public_bases if not any(base in other.__mro__[1:] for other in public_bases)
    ]:
        docstring = f"Extends {' and '.join(parents)}.\n\n{docstring}"
    entries = [format_entry(signature, docstring), "\n".join(fields.values())]
    for method_name, node in methods.items():
        if not method_name.startswith("_") and (docstring := ast.get_docstring(node)):
            entries.append(format_entry(format_signature(f".{method_name}", node, is_method=True), docstring))
    return "\n\n".join(filter(None, entries))


def describe_name(name, value):
    if inspect.isclass(value):
        return describe_class(name, value)
    if inspect.isfunction(value):
        return format_entry(format_signature(name, parse_definition(value), is_method=False), inspect.getdoc(value))
    return f"{name} = {value!r}" if isinstance(value, str) else None


def generate_reference():
    sections = [HEADER]
    for module in map(importlib.import_module, MODULES):
        sections.append(f"## {module.__name__}\n")
        for name in module.__all__:
            if description := describe_name(name, getattr(module, name)):
                sections.append(f"### {name}\n\n```\n{description}\n```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(generate_reference(), "utf-8")
