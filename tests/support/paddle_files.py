"""Files that real Paddle wrote, each model with inputs and the outputs that Paddle computed."""

import shutil
import zipfile
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parents[1] / "data" / "paddle_files"
SUFFIXES = {"pir": ".json", "legacy": ".pdmodel"}
MODELS = ["cnn_bn", "transformer", "lstm", "control_flow"]


def program_path(kind, name, folder=None):
    return (folder or FOLDER / kind) / f"{name}{SUFFIXES[kind]}"


def copied(kind, name, folder, stem=None):
    """A copy of a model that a test may damage. Returns the program's path."""
    for suffix in (SUFFIXES[kind], ".pdiparams"):
        shutil.copyfile(FOLDER / kind / f"{name}{suffix}", folder / f"{stem or name}{suffix}")
    return program_path(kind, stem or name, folder)


def operator_model(kind, name, folder, family="operators"):
    with zipfile.ZipFile(FOLDER / f"{family}_{kind}.zip") as archive:
        archive.extractall(folder, [entry for entry in archive.namelist() if entry.startswith(f"{name}.")])
    return program_path(kind, name, folder)


def example(program):
    """The inputs and the expected outputs."""
    with np.load(program.with_suffix(".npz")) as arrays:
        return [[arrays[key] for key in arrays if key.startswith(role)] for role in ("in", "out")]


def assert_agree(outputs, expected):
    assert len(outputs) == len(expected)
    for number, (output, wanted) in enumerate(zip(outputs, expected)):
        array = output if isinstance(output, np.ndarray) else output.numpy()
        assert (array.shape, array.dtype) == (np.shape(wanted), np.asarray(wanted).dtype), f"output {number}"
        np.testing.assert_allclose(array, wanted, rtol=1e-4, atol=1e-5, err_msg=f"output {number}")
