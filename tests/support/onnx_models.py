"""Runs exported models in ONNX Runtime."""

import pytest

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def run_onnx(contents, *arrays):
    onnx.checker.check_model(contents)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.add_session_config_entry("session.x64quantprecision", "1")  # else int8 sums saturate without VNNI
    session = onnxruntime.InferenceSession(contents, options, providers=["CPUExecutionProvider"])
    return session.run(None, {port.name: array for port, array in zip(session.get_inputs(), arrays, strict=True)})


def node_kinds(contents):
    return [node.op_type for node in onnx.load_from_string(contents).graph.node]
