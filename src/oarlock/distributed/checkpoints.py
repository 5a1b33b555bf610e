"""Checkpoints that hold whole tensors, so that they load however the ranks split them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from oarlock.core.conversion import as_tensor
from oarlock.core.notices import effect
from oarlock.core.tensor import Array, Tensor
from oarlock.distributed.collectives import barrier
from oarlock.distributed.environment import Group, get_rank, get_world_size, members
from oarlock.distributed.objects import all_gather_object
from oarlock.distributed.rearrangement import Rearrangement
from oarlock.distributed.sharded_weights import ShardedWeight, build_sharded_state_dict, make_replicated_sharded_weight
from oarlock.framework.io import load, save
from oarlock.nn import Layer
from oarlock.optimizer import Optimizer

__all__ = ["load_merged_state_dict", "load_state_dict", "save_state_dict"]

_reports_its_effects = False  # it uses files

StateDict: TypeAlias = Mapping[str, "Tensor | ShardedWeight | StateDict"]
Statements: TypeAlias = Mapping[str, Sequence[str]] | None


def flatten_state_dict(state_dict: StateDict) -> tuple[dict[str, Tensor | ShardedWeight], dict[str, tuple[str, ...]]]:
    """The tensors by their dotted keys, and the path that each of those stands for."""
    values: dict[str, Tensor | ShardedWeight] = {}
    paths: dict[str, tuple[str, ...]] = {}
    for key, value in state_dict.items():
        if isinstance(value, Mapping):
            inner_values, inner_paths = flatten_state_dict(value)
            values |= {f"{key}.{inner}": item for inner, item in inner_values.items()}
            paths |= {f"{key}.{inner}": (key, *path) for inner, path in inner_paths.items()}
        elif isinstance(value, Tensor | ShardedWeight):
            values[key], paths[key] = value, (key,)
        else:
            raise ValueError(f"{key} should be a tensor or a dict of tensors, not {type(value).__name__}")
    return values, paths


def _weights(state_dict: StateDict, statements: Statements) -> dict[str, ShardedWeight]:
    effect("reads or writes a checkpoint")
    weights = {
        key: value if isinstance(value, ShardedWeight) else make_replicated_sharded_weight(key, value)
        for key, value in flatten_state_dict(state_dict)[0].items()
    }
    for key, weight in weights.items():
        if weight.is_flattened or (statements and not _is_whole(weight)):
            raise NotImplementedError(f"{key} is flattened, or is split among ranks and has an aoa_config")
    return weights


def _is_whole(weight: ShardedWeight) -> bool:
    return tuple(weight.local_shape) == tuple(weight.global_shape)


def _block(weight: ShardedWeight) -> tuple[slice, ...]:
    return tuple(slice(start, start + size) for start, size in zip(weight.global_offset, weight.local_shape))


def _data(tensor: Tensor) -> Array:
    return tensor.host_array("saves a tensor")


def _whole_arrays(weights: Mapping[str, ShardedWeight], group: Group | None) -> dict[str, Array]:
    """Ranks may have different keys. Only what some rank lacks travels."""
    keys: list[list[str]] = []
    all_gather_object(keys, [key for key, weight in weights.items() if _is_whole(weight)], group)
    everywhere = set(weights).intersection(*keys)
    own = [dataclasses.replace(weight, key=key) for key, weight in weights.items() if key not in everywhere]
    shares: list[list[ShardedWeight]] = []
    all_gather_object(shares, own, group)
    arrays = {key: _data(weight.local_tensor) for key, weight in weights.items() if key in everywhere}
    parts: dict[str, list[ShardedWeight]] = {}
    for part in itertools.chain(*shares):
        parts.setdefault(part.key, []).append(part)
    return arrays | {key: _joined(found) for key, found in parts.items()}


def _joined(parts: Sequence[ShardedWeight]) -> Array:
    first = parts[0]
    whole, is_held = np.empty(first.global_shape, first.local_tensor.dtype.numpy), np.zeros(first.global_shape, bool)
    for part in parts:
        whole[_block(part)], is_held[_block(part)] = _data(part.local_tensor).reshape(part.local_shape), True
    if not is_held.all():
        raise ValueError(f"the ranks hold only {is_held.sum()} of the {whole.size} elements of {first.key}")
    return whole


def save_state_dict(
    state_dict: StateDict,
    path: str,
    process_group: Group | None = None,
    coordinator_rank: int = 0,
    unique_id: int | None = None,
    async_save: bool = False,
    safetensors: bool = False,
    save_replicas: bool = False,
) -> None:
    """Join the ranks' tensors, and have one rank write them in the folder `path`, as its checkpoint `unique_id`.

    The file is complete on return, whatever `async_save` says.
    """
    if safetensors or (save_replicas and get_world_size(process_group) > 1):
        raise NotImplementedError("save_state_dict writes one .distcp file: neither safetensors nor replicas")
    if coordinator_rank not in (ranks := members(process_group)):
        raise ValueError(
            f"coordinator_rank {coordinator_rank} writes the file, so it must be one of ranks {list(ranks)}"
        )
    arrays = _whole_arrays(_weights(state_dict, None), process_group)
    if get_rank() == coordinator_rank:
        save({key: as_tensor(array) for key, array in arrays.items()}, str(Path(path, f"0_{unique_id or 0}.distcp")))
    barrier(process_group)


def _files(folder: Path, unique_id: int | None, safetensors: bool) -> list[Path]:
    """Those of one checkpoint: by default the one with the highest number."""
    if unique_id is None:
        numbers = [file.stem.rpartition("_")[2] for file in folder.glob("*_*.distcp")]
        unique_id = max((int(number) for number in numbers if number.isdecimal()), default=0)
    pattern = "*.safetensors" if safetensors else f"*_{unique_id}.distcp"
    if not (files := sorted(folder.glob(pattern))):
        raise FileNotFoundError(f"{folder} has no file named {pattern}")
    return files


def _stored_arrays(folder: Path, unique_id: int | None, safetensors: bool) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for file in _files(folder, unique_id, safetensors):
        if safetensors:
            from safetensors.numpy import load_file

            found = load_file(file)
        else:
            found = {key: _data(as_tensor(value)) for key, value in load(str(file)).items()}
        if repeated := found.keys() & arrays.keys():
            raise NotImplementedError(f"{folder} has {min(repeated)} in several files, but only whole tensors are read")
        arrays |= found
    return arrays


def load_state_dict(
    state_dict: StateDict,
    path: str,
    process_group: Group | None = None,
    coordinator_rank: int = 0,
    unique_id: int | None = None,
    offload: bool = False,
    mw_name_compatibility: bool = True,
    aoa_config: Statements = None,
    safetensors: bool = False,
    worker_groups: Sequence[Group] | None = None,
    comm_method: str = "broadcast",
) -> None:
    """Fill the tensors from a folder, after the statements of `aoa_config`.

    Each rank reads the files for itself, into host memory, so the groups, the coordinator, `offload` and
    `comm_method` change nothing. Keys are matched as they are, and one that is missing raises.
    """
    weights = _weights(state_dict, aoa_config)
    stored = Rearrangement(_stored_arrays(Path(path), unique_id, safetensors), aoa_config)
    weights = {key: weight for key, weight in weights.items() if key in stored.arrays or key not in stored.skipped}
    for key, weight in weights.items():
        if key not in stored.arrays:
            raise KeyError(f"{path} has no {key}")
        if stored.arrays[key].shape != tuple(weight.global_shape):
            raise ValueError(f"{key} has shape {weight.global_shape}, but the saved one has {stored.arrays[key].shape}")
    for key, weight in weights.items():
        target = weight.local_tensor
        target.set_value(as_tensor(stored.arrays[key][_block(weight)].reshape(target.shape), target.dtype))


def _results(rearranged: Rearrangement) -> Iterator[tuple[str, Tensor]]:
    return ((key, as_tensor(rearranged.arrays[key])) for key in sorted(rearranged.arrays.keys() - rearranged.used))


def load_merged_state_dict(
    path: str,
    prefix: str | None = None,
    unique_id: int | None = None,
    offload: bool = False,
    aoa_config: Statements = None,
    safetensors: bool = False,
) -> dict[str, Tensor]:
    """The whole tensors in a folder, or those of the nested dict named `prefix`. `offload` keeps them on the CPU."""
    effect("reads or writes a checkpoint")
    start = f"{prefix.removesuffix('.')}." if prefix else ""
    tensors = _results(Rearrangement(_stored_arrays(Path(path), unique_id, safetensors), aoa_config))
    chosen = {key.removeprefix(start): tensor for key, tensor in tensors if key.startswith(start)}
    return {key: tensor.cpu() for key, tensor in chosen.items()} if offload else chosen


def full_param(
    sharded_state_dict: StateDict, aoa_config: Statements = None, *, memory_growth_threshold: int | None = None
) -> Iterator[tuple[str, Tensor]]:
    """The whole tensors by name, after the statements of `aoa_config`. All are made at once, whatever the threshold."""
    return _results(Rearrangement(_whole_arrays(_weights(sharded_state_dict, aoa_config), None), aoa_config))


def _sharded_state_dict(layer: Layer, structured_name_prefix: str = "") -> dict[str, ShardedWeight]:
    """`state_dict`, with each tensor's place in the whole. A subclass may override it."""
    own = layer.state_dict(include_sublayers=False)
    axes = {key: tensor.split_axis for key, tensor in own.items() if hasattr(tensor, "split_axis")}
    weights = build_sharded_state_dict(own, axes, structured_name_prefix)
    for name, sublayer in layer._sub_layers.items():
        if sublayer is not None:
            weights |= sublayer.sharded_state_dict(f"{structured_name_prefix}{name}.")
    return weights


def _full(layer: Layer, aoa_config: Statements = None, **options: int) -> Iterator[tuple[str, Tensor]]:
    """`full_param` of this layer's weights."""
    return full_param(layer.sharded_state_dict(), aoa_config, **options)


def _sharded_slots(
    optimizer: Optimizer, model_sharded_state_dict: Mapping[str, ShardedWeight]
) -> dict[str, ShardedWeight]:
    """The slots as `KEY.SLOT_0` and the master weights as `KEY.w_0`, each split as the weight of that key is."""
    effect("reads an optimizer's state")
    first_keys = {id(weight.local_tensor): key for key, weight in reversed(list(model_sharded_state_dict.items()))}
    masters = {(parameter, "w"): cell for parameter, cell in optimizer._slots.masters.items()}
    found = {}
    for (parameter, slot), cell in (optimizer._slots.cells | masters).items():
        if id(parameter) not in first_keys:
            raise KeyError(f"the model's sharded state lacks the optimizer's parameter {parameter.name}")
        key, weight = f"{first_keys[id(parameter)]}.{slot}_0", model_sharded_state_dict[first_keys[id(parameter)]]
        if cell.shape == parameter.shape:
            found[key] = dataclasses.replace(weight, key=key, local_tensor=cell)
        else:
            found[key] = make_replicated_sharded_weight(key, cell)
    return found


for _owner, _name, _method in [
    (Layer, "sharded_state_dict", _sharded_state_dict),
    (Layer, "full", _full),
    (Optimizer, "sharded_state_dict", _sharded_slots),
]:
    setattr(_owner, _name, _method)
