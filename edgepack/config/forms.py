"""The forms of each op that a target's TensorRT is known to read, from targets/forms.toml."""

import functools
from collections import defaultdict
from typing import Literal

from edgepack.config.targets import Feature, Target, abilities_of
from edgepack.config.validation import Table, read_toml, validated
from edgepack.resources import TARGETS

Kind = Literal["float", "float32", "int", "bool", "uint8"]


class Form(Table):
    """The head of targets/forms.toml explains the keys."""

    since: str | None = None
    needs: Feature | None = None
    types: list[Kind] = ["float"]
    results: list[Kind] | None = None
    ranks: tuple[int, int] | None = None
    attributes: list[str] = []
    choices: dict[str, list[int | str]] = {}
    constant: list[str] = []
    at_most: dict[str, int] = {}
    given: list[str] = []
    absent: list[str] = []
    when: list[str] = []


@functools.cache
def all_forms() -> dict[str, list[Form]]:
    """By op, for all releases."""
    path = TARGETS / "forms.toml"
    forms: dict[str, list[Form]] = defaultdict(list)
    for ops, tables in read_toml(path).items():
        for op in ops.split():
            forms[op] += [validated(Form, table, f"{path} [{ops}]") for table in tables]
    return dict(forms)


def forms_of(op: str, target: Target) -> list[Form]:
    release = abilities_of(target)
    further = [release.only[op]] if op in release.only else []
    return [
        form.model_copy(update={"when": [*form.when, *further]}) if further else form
        for form in all_forms().get(op, [])
        if (form.since is None or form.since in release.lineage)
        and (form.needs is None or target.has(form.needs))
    ]
