"""Writes `core/signatures.txt`: the signature of each of Paddle's operations that oarlock gives a meaning.

    python tools/paddle_signatures.py NEW OLD

NEW and OLD are the `paddle` folders of Paddle 3.3.1 and 3.0.0. Only their C++ headers are read, and nothing is run.
"""

import keyword
import re
import sys
from fractions import Fraction
from pathlib import Path

from oarlock.core.signatures import TABLE
from oarlock.interop.translation.table import operation_names

HEADER = """\
# Written by tools/paddle_signatures.py; run that instead of editing this. signatures.py explains the notation.
"""
TYPES = {
    "bool": "bool", "int": "int", "int64_t": "int64", "float": "float", "double": "double", "std::string": "str",
    "phi::DataType": "dtype", "phi::Place": "place", "Place": "place", "phi::Scalar": "scalar",
}  # fmt: skip
STORED_AS_THEY_ARE = {"IntArray": "IntArray", "Scalar": "scalar"}
BUILDER = re.compile(r"Build\(pir::Builder &builder, pir::OperationArgument &argument,? ?(.*?)\)(?:;| ?{)")
WORDS = {"true": "True", "false": "False", "phi::DataType::UNDEFINED": "None"}
WRITTEN_BY_HAND = {
    "add_n": "(inputs: Tensors) -> out",
    "assign_value": "(shape: list[int], dtype: dtype, values: list[scalar], place: place = None) -> out",
    "increment": "(x, value: float = 1.0) -> out",
    "expand": "(x, shape: Operand[list[int64]] = []) -> out",
}
"""These have classes of another form."""


def split_outside_brackets(text):
    parts, depth = [""], 0
    for character in text:
        depth += (character in "<({") - (character in ">)}")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]


def parameters_of(text):
    """The type, the name and the default of each parameter of a C++ function."""
    for part in split_outside_brackets(text):
        declared, _, default = part.partition("=")
        type_, name = declared.replace("const ", "").replace("&", "").strip().rsplit(" ", 1)
        yield type_, name, default.strip()


def parameter_name(name):
    return f"{name}_" if keyword.iskeyword(name) else name


def type_name(type_):
    inner = re.fullmatch(r"std::vector<(.*)>", type_)
    return f"list[{TYPES[inner[1]]}]" if inner else TYPES[type_]


def default_value(type_, text):
    if type_ == "place":
        return "None"
    if text.startswith("{"):
        return f"[{', '.join(default_value('', item) for item in split_outside_brackets(text[1:-1]))}]"
    if type_ == "dtype":
        return WORDS.get(text, f'"{text.rpartition(":")[2].lower()}"')
    if "/" in text:
        return repr(float(Fraction(text.replace(".0f", ""))))
    return WORDS.get(text) or re.sub(r"(?<=[\d.])[fL]$", "", text)


def functions_in(folder):
    """For each function of the C++ API, the types of its parameters by name, and those of its results."""
    found = {}
    for file in ("api.h", "fused_api.h"):
        text = (folder / "include/paddle/phi/api/include" / file).read_text()
        for results, name, listed in re.findall(r"^PADDLE_API (.*?) (\w+)\((.*)\);", text, re.MULTILINE):
            results = split_outside_brackets(re.sub(r"^std::tuple<(.*)>$", r"\1", results))
            found[name] = {own: type_ for type_, own, _ in parameters_of(listed)}, results
    return found


def operand_annotation(type_):
    kind = ("Optional" if "optional" in type_ else "") + ("Tensors" if "vector" in type_ else "")
    return f": {kind}" if kind else ""


def signature(body, function):
    operands = re.findall(r"pir::Value (\w+)\(\) { return operand_source", body)
    results = re.findall(r"pir::Value (\w+)\(\) { return result", body)
    builder = BUILDER.search(body)[1]
    types, returned = function or ({}, ["Tensor"] * len(results))
    parameters = []
    for type_, name, default in parameters_of(builder):
        if type_ == "pir::Value":
            name = name[:-1]
            parameters.append(parameter_name(name) + operand_annotation(types.get(name, "")))
            continue
        kind = type_name(type_)
        if name not in operands:
            kind = STORED_AS_THEY_ARE.get(types.get(name), kind)
        shown = f"{parameter_name(name)}: {f'Operand[{kind}]' if name in operands else kind}"
        parameters.append(f"{shown} = {default_value(kind, default)}" if default else shown)
    shown = [f"[{name}]" if "vector" in type_ else name for name, type_ in zip(results, returned)]
    shown += [f"_{name}" for name in results[len(returned) :]]
    return f"({', '.join(parameters)}) -> {shown[0] if len(shown) == 1 else '(' + ', '.join(shown) + ')'}"


def signatures_in(folder, names):
    text = (folder / "include/paddle/fluid/pir/dialect/operator/ir/pd_op.h").read_text()
    functions, found = functions_in(folder), dict(WRITTEN_BY_HAND)
    for body in text.split("\nclass ")[1:]:
        stored = re.search(r'name\(\) { return "pd_op\.(\w+)"', body)
        name = stored[1].removesuffix("_") if stored and BUILDER.search(body) else None
        if name in names and name not in found:
            found[name] = signature(body, functions.get(stored[1]))
    return found


def without_defaults(text):
    return re.sub(r": (Optional)?(Tensors)?(?=[,)])| = (\[.*?\]|[^,)]+)| -> .*", "", text)


def main(new, old):
    names = operation_names()
    current, oldest = signatures_in(Path(new), names), signatures_in(Path(old), names)
    lines = [name + text for name, text in sorted(current.items())]
    for name, text in sorted(current.items()):
        if name not in oldest:
            lines.append(f"3.0 {name}")
        elif without_defaults(text) != without_defaults(oldest[name]):
            lines.append(f"3.0 {name}{oldest[name]}")
    TABLE.write_text(HEADER + "".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
