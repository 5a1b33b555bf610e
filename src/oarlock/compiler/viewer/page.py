"""Writes the page. Everything from a program or a file enters it as JSON, and is only ever shown as text."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import importlib.resources
import json
import os
import string
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.compiler.viewer.contents import Places, Subject, describe
from oarlock.core.control.loop import while_loop
from oarlock.core.devices import on_host
from oarlock.core.settings import settings
from oarlock.core.tensor import Array
from oarlock.ir import Block, Kind, TensorType, sizes


@contextlib.contextmanager
def compiled_calls() -> Iterator[list[Subject]]:
    """Each block that is called within the `with`, with a copy of its first inputs."""
    subjects: list[Subject] = []

    def keep(block: Block, donations: Mapping[int, int], title: str, arrays: Sequence[Array]) -> None:
        if any(subject.block is block for subject in subjects):
            return
        if any(op.definition.communicates for op in block.walk()):
            subjects.append(Subject(block, donations, title, None, "Not timed, as other processes take part in it."))
        else:
            subjects.append(Subject(block, donations, title, [on_host(array).copy(order="K") for array in arrays]))

    settings.change(on_compiled_call=keep)
    try:
        yield subjects
    finally:
        settings.change(on_compiled_call=None)


def made_up(type_: TensorType) -> Array:
    """Data that most operations accept: floats in (0, 1), and the index 0."""
    shape: Any = type_.shape
    if not type_.dtype.is_inexact:
        return np.zeros(shape, type_.dtype.numpy)
    return np.asarray(np.random.default_rng(0).random(shape, np.float32) * 0.05 + 0.01).astype(type_.dtype.numpy)


def on_made_up_inputs(block: Block, donations: Mapping[int, int], title: str) -> Subject:
    """A loop might never end on such inputs, and a call to Python might have effects, so those are not run."""
    types = tuple(value.tensor_type for value in block.arguments)
    if sizes.symbols_of(types) or any(
        op.definition is while_loop or op.definition.kind is Kind.HOST for op in block.walk()
    ):
        return Subject(block, donations, title, None, "Not timed, as that takes real inputs: pass inputs=[...].")
    return Subject(block, donations, title, [made_up(type_) for type_ in types], "Timed on made-up inputs.")


def write_page(
    subjects: Sequence[Subject], title: str, path: str | os.PathLike[str], *, has_source: bool = True
) -> None:
    places = Places()
    if not has_source:
        (only,) = subjects
        subjects = [only._replace(block=places.listed(only.block))]
    programs = [describe(subject, places) for subject in subjects]
    data = json.dumps({"title": title, "programs": programs, "sources": places.sources()}, separators=(",", ":"))
    template, style, script = (
        (importlib.resources.files(__package__) / f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    page = string.Template(template).substitute(
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=data.replace("<", "\\u003c"),  # so that no name can close the element
    )
    Path(path).write_text(page, encoding="utf-8", newline="\n")
