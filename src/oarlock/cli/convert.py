"""`oarlock convert`: writes a saved model in another format."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from oarlock.cli.arguments import add_model
from oarlock.core.errors import CaptureError
from oarlock.formats.models import PIR_SUFFIX, WEIGHTS_SUFFIX, ModelFiles, find_model, read_model, write_model
from oarlock.jit.converting import converted

_SUFFIXES = {"onnx": ".onnx", "pir": PIR_SUFFIX}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--to", required=True, choices=_SUFFIXES, help="the format to write")
    parser.add_argument(
        "-o",
        "--output",
        metavar="PATH",
        help="the file or its prefix (default: NAME.onnx or NAME_pir.json by the model)",
    )
    parser.add_argument(
        "--opset", type=int, choices=range(18, 23), metavar="N", help="ONNX's opset, 18 (default) to 22"
    )


def _target(options: argparse.Namespace, source: ModelFiles) -> Path:
    suffix = _SUFFIXES[options.to]
    if options.output is None:
        return source.program.with_name(source.program.stem + ("_pir" if options.to == "pir" else "") + suffix)
    if Path(options.output).is_dir() or options.output.endswith(("/", os.sep)):
        options.parser.error(f"{options.output} is a folder; name a file in it")
    target = Path(options.output.removesuffix(suffix) + suffix)
    written = {target.resolve(), target.with_suffix(WEIGHTS_SUFFIX).resolve()} if options.to == "pir" else set()
    if written & {source.program.resolve(), source.weights.resolve()}:
        options.parser.error(f"{target} would replace the model itself; choose another name")
    return target


def _convert(options: argparse.Namespace) -> Path:
    target, model = _target(options, find_model(options.model)), read_model(options.model)
    if options.to == "pir":
        write_model(target.with_suffix(""), *converted(model))
    else:
        from oarlock.interop.onnx import OnnxExporter, write_onnx

        exporter = OnnxExporter()
        write_onnx(target, converted(model, exporter), exporter.origins, options.opset or 18)
    return target


def main(options: argparse.Namespace) -> int:
    """The status is 1, and no file changes, if the model cannot be read or written."""
    if options.opset and options.to != "onnx":
        options.parser.error("--opset needs --to onnx")
    try:
        target = _convert(options)
    except (CaptureError, ModuleNotFoundError, NotImplementedError, OSError, ValueError) as error:
        print(f"oarlock convert: {error}", file=sys.stderr)
        return 1
    print(f"wrote {target}")
    return 0
