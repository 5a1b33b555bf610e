"""What scripts ask about the mode that they run in."""

from oarlock.core.state import local

__all__ = ["in_dynamic_mode", "in_dynamic_or_pir_mode", "in_pir_mode", "use_pir_api"]


def in_dynamic_mode() -> bool:
    """Whether Python may read tensors' values: False in a static program and under `full_graph=True`."""
    recording = local.state.recording
    return recording is None or recording.may_break


def in_pir_mode() -> bool:
    """Whether operations are building a graph that Python cannot interrupt."""
    return not in_dynamic_mode()


def in_dynamic_or_pir_mode() -> bool:
    """Always True: there is no legacy static mode."""
    return True


def use_pir_api() -> bool:
    """Always True: programs have one IR."""
    return True
