"""Whatever differs between Linux, macOS and Windows. Generated code's own calls are in `codegen/system_calls.py`."""
