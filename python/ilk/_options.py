"""The keywords that every job takes."""

import operator
from collections.abc import Callable
from os import PathLike
from typing import TypedDict, cast

from . import _core

Path = str | PathLike[str]
#: A number of bytes, or a size such as "4G".
Size = int | str | None
#: Whether to draw a bar, or what to call with the step's name, the work done and the total.
Progress = bool | Callable[[str, float, float], object] | None


class Limits(TypedDict, total=False):
    """What one call may use, and how it is watched. None takes the default."""

    threads: int | None
    memory_limit: Size
    gpu_memory_limit: Size
    temp_dir: Path | None
    progress: Progress


class Options(Limits, total=False):
    """The limits, and the device: "auto", "cpu", "cuda" or "cuda:N"."""

    device: object


def _settings(
    device: object = "auto",
    threads: int | None = None,
    memory_limit: Size = None,
    gpu_memory_limit: Size = None,
    temp_dir: Path | None = None,
    progress: Progress = None,
    **unknown: object,
) -> _core.Settings:
    if unknown:
        raise TypeError(f"unexpected keyword argument {next(iter(unknown))!r}")
    if not (progress is None or isinstance(progress, bool) or callable(progress)):
        raise TypeError(f"progress is {progress!r}: give True, False, or a function")
    count = None if threads is None else operator.index(threads)
    return _core.Settings(str(device), count, memory_limit, gpu_memory_limit, temp_dir, progress)


_DEFAULT = _settings()


def without_callbacks(options: Options) -> Options:
    """The options that a pickle keeps."""
    return cast(Options, {name: value for name, value in options.items() if not callable(value)})


def settings_of(options: Options) -> _core.Settings:
    """Check the options, and put them in the library's form."""
    return _settings(**options) if options else _DEFAULT
