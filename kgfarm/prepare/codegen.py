"""Generates the Python source of a plan."""

from inspect import signature
from pprint import pformat
from textwrap import indent, wrap

import numpy as np

from kgfarm.prepare.plan import Plan
from kgfarm.prepare.steps import Step

LINE_WIDTH = 100


def generate_code(plan: Plan, comments: list[str]) -> str:
    """Return a script that defines the unfitted `plan`, with one of `comments` above each step."""
    lines = ["from kgfarm.prepare import Plan, steps"]
    lines += [f"import {module}" for module in sorted(set(map(_get_module_name, plan.steps)) - {"steps"})]
    lines += ["", "plan = Plan(", "    ["]
    for step, comment in zip(plan.steps, comments, strict=True):
        # A comment may quote a column name or a notebook name, whose line breaks must not end the comment.
        text = "".join(character if character.isprintable() else " " for character in comment)
        lines += [f"        # {line}" for line in wrap(text, LINE_WIDTH - 10)]
        lines.append(indent(f"{_format_constructor_call(step)},", " " * 8))
    lines += ["    ],", f"    task={plan.task!r},", f"    random_state={plan.random_state},", ")", ""]
    return "\n".join(lines)


def _get_module_name(step: Step) -> str:
    module = type(step).__module__
    return "steps" if module.startswith("kgfarm.prepare.steps.") else module


def _format_constructor_call(step: Step) -> str:
    class_name, parameters = f"{_get_module_name(step)}.{type(step).__name__}", signature(type(step)).parameters
    arguments = {name: value for name, value in step.get_params().items() if value != parameters[name].default}
    with np.printoptions(legacy="1.25"):  # Print NumPy scalars as Python literals.
        call = f"{class_name}({', '.join(f'{name}={value!r}' for name, value in arguments.items())})"
        if len(call) <= LINE_WIDTH - 9:
            return call
        lines = [f"{class_name}("]
        for name, value in arguments.items():
            text = pformat(value, width=LINE_WIDTH - 14 - len(name), compact=True)
            lines.append(indent(f"{name}={text},".replace("\n", "\n" + " " * (len(name) + 1)), "    "))
    return "\n".join([*lines, ")"])
