"""Parquet files, streamed through pyarrow."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from . import _core
from ._batches import Batch, Part, rows_in_batch
from ._types import from_row, native_array


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))


def _is_vector(kind: Any) -> bool:
    kind = getattr(kind, "storage_type", kind)  # of a tensor column
    lists = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    return any(is_list(kind) for is_list in lists) and _is_number(kind.value_type)


def _pandas_index(schema: Any) -> list[str]:
    described = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in described if isinstance(name, str)]


def _column(schema: Any, wanted: str | int, path: str) -> str:
    if isinstance(wanted, int) and 0 <= wanted < len(schema):
        return str(schema.names[wanted])
    if wanted not in schema.names:
        raise ValueError(f"{path}: no column is {wanted!r}; there are {', '.join(schema.names)}")
    return str(wanted)


def _default_id_column(schema: Any) -> str | None:
    text = (pa.types.is_string, pa.types.is_large_string, pa.types.is_dictionary)
    candidates: list[str] = [
        *(name for name in schema.names if name.lower() == "id"),
        *_pandas_index(schema),
        *(field.name for field in list(schema)[:1] if any(test(field.type) for test in text)),
    ]
    return candidates[0] if candidates else None


def _default_columns(schema: Any, id_column: str | None, path: str) -> list[str]:
    fields = [field for field in schema if field.name not in (id_column, *_pandas_index(schema))]
    vectors = [field.name for field in fields if _is_vector(field.type)]
    if len(vectors) > 1:
        raise ValueError(f"{path}: give columns= one of {', '.join(vectors)}")
    if vectors:
        return vectors
    numbers = [field for field in fields if _is_number(field.type)]
    if not numbers:
        raise ValueError(f"{path}: no column holds numbers or lists of numbers")
    whole = [field.name for field in numbers if pa.types.is_integer(field.type)]
    if id_column is None and len(numbers) > 1 and whole == [numbers[0].name]:
        raise ValueError(
            f"{path}: the integers in '{whole[0]}' may be ids or values:"
            " give id_column=, or list the values in columns="
        )
    return [field.name for field in numbers]


def _first_null(values: Any) -> int:
    return int(pc.index(values.is_null(), True).as_py())


def _from_lists(lists: Any, width: int | None, path: str, first_row: int) -> Any:
    lists = getattr(lists, "storage", lists)
    if lists.null_count:
        raise ValueError(f"{path}: row {first_row + _first_null(lists)} is null")
    lengths = pc.list_value_length(lists).to_numpy()
    width = int(lengths[0]) if width is None else width
    if (ragged := np.flatnonzero(lengths != width)).size:
        raise ValueError(
            f"{path}: row {first_row + ragged[0]} has {lengths[ragged[0]]} values,"
            f" but row 0 has {width}"
        )
    values = lists.flatten()
    if values.null_count:
        row, column = divmod(_first_null(values), width)
        raise ValueError(f"{path}: row {first_row + row}, column {column} is null")
    return values.to_numpy().reshape(len(lists), width)


def _from_numbers(batch: Any, columns: list[str], path: str, first_row: int) -> Any:
    values = []
    for name in columns:
        if (column := batch[name]).null_count:
            raise ValueError(f"{path}: row {first_row + _first_null(column)} is null in '{name}'")
        values.append(
            native_array(column.to_numpy()[:, None], f"{path}: '{name}'", from_row(first_row))
        )
    return np.hstack(values)


def _names(column: Any) -> list[bytes]:
    if not (pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type)):
        column = column.cast(pa.large_string()).cast(pa.large_binary())
    return list(column.fill_null(b"").to_pylist())


@contextlib.contextmanager
def _reading(path: str) -> Iterator[Any]:
    try:
        # Left alone, pyarrow reads whole row groups ahead, whatever the size of a batch.
        with pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            yield file
    except (pa.ArrowInvalid, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise ValueError(f"{path}: not a whole Parquet file: {error}") from error


def _batches(
    path: str, columns: list[str], id_column: str | None, settings: _core.Settings
) -> Iterator[Batch]:
    with _reading(path) as file:
        is_list = _is_vector(file.schema_arrow.field(columns[0]).type)
        width = len(columns)
        if is_list:
            for head in file.iter_batches(1, columns=columns):
                width = _from_lists(head[0], None, path, 0).shape[1]
                break
        wanted = columns if id_column in (None, *columns) else [*columns, id_column]
        done = 0
        for batch in file.iter_batches(rows_in_batch(width, settings), columns=wanted):
            yield Batch(
                _from_lists(batch[columns[0]], width, path, done)
                if is_list
                else _from_numbers(batch, columns, path, done),
                None if id_column is None else _names(batch[id_column]),
            )
            done += len(batch)


def open_part(
    path: str,
    columns: str | Sequence[str] | None,
    id_column: str | int | None,
    settings: _core.Settings,
) -> Part:
    """Check a file's columns now, and stream its rows later."""
    with _reading(path) as file:
        schema, count = file.schema_arrow, file.metadata.num_rows
    named_by = _default_id_column(schema) if id_column is None else _column(schema, id_column, path)
    if not columns:
        chosen = _default_columns(schema, named_by, path)
    else:
        given = [columns] if isinstance(columns, str) else columns
        chosen = [_column(schema, name, path) for name in given]
    for name in chosen:
        kind = schema.field(name).type
        if not (_is_number(kind) or (_is_vector(kind) and len(chosen) == 1)):
            raise ValueError(
                f"{path}: '{name}' holds {kind}; give one column of lists, or columns of numbers"
            )
    return Part(path, _batches(path, chosen, named_by, settings), count)
