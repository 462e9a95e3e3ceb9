"""The decorators that compile kernels with Numba, and the disk cache of their machine code.

This is the only module that uses Numba's private API. Each use gives its reason.
"""

import hashlib
import logging
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import EnumType
from functools import wraps
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba import extending
from numba.core import caching, event
from numba.core.runtime import rtsys

_INNER_OPTIONS = {"_nrt": False, "no_cpython_wrapper": True, "forceinline": True}
_fingerprints: dict[str, str] = {}


class _StampedCacheFile(caching.IndexDataCacheFile):  # type: ignore[misc]
    """One cache file per signature, with the source stamp inside it.

    Numba keeps the stamp in an index file that it writes first. If the writer is killed between the two writes, or
    another process reads between them, stale machine code is loaded.
    """

    def load(self, key: object) -> object:
        with suppress(OSError, EOFError, pickle.UnpicklingError):  # An entry that cannot be read is compiled again.
            stamp, entry = self._load_data(self._get_file_name(key))
            return pickle.loads(entry) if stamp == self._source_stamp else None
        return None

    def save(self, key: object, entry: object) -> None:
        with suppress(OSError):  # On a full disk, the next process compiles again.
            self._save_data(self._get_file_name(key), (self._source_stamp, self._dump(entry)))

    def _get_file_name(self, key: object) -> object:
        return self._data_name(int(_compute_digest(key)[:16], 16))


class _ReadOnlyLocator(caching.UserWideCacheLocator):  # type: ignore[misc]
    """Enables the cache when no directory is writable, so that existing entries are still loaded."""

    def ensure_cache_path(self) -> None:
        pass


class _CacheImpl(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (*caching.CompileResultCacheImpl._locator_classes, _ReadOnlyLocator)


class _KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """Numba's function cache, except that loading does not import the compiler, which would dominate start-up time.

    It also loads from the directories that Numba skips because they are read-only.
    """

    _impl_class = _CacheImpl

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _StampedCacheFile(self._cache_path, self._impl.filename_base, _compute_fingerprint(function))

    def load_overload(self, signature: object, context: Any) -> object:
        rtsys.initialize(context)
        key = self._index_key(signature, context.codegen())
        for directory in (self._cache_path, *self._list_read_only_directories()):
            if entry := _StampedCacheFile(
                directory, self._impl.filename_base, _compute_fingerprint(self._py_func)
            ).load(key):
                return self._impl.rebuild(context, entry)
        return None

    def _list_read_only_directories(self) -> Iterator[str]:
        """Yield the cache directories that take precedence over the writable one."""
        configured = [caching.UserProvidedCacheLocator] if numba.config.CACHE_DIR else []
        for locator_class in (*configured, caching.InTreeCacheLocator):
            directory = locator_class(self._py_func, self._py_func.__code__.co_filename).get_cache_path()
            if directory == self._cache_path:
                return
            yield directory


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first use, cache it on disk and release the GIL.

    It may use the kernels, numbers, enums and named tuples of other modules, if its own module imports them by name.
    """
    dispatcher = _create_dispatcher(function)
    with suppress(RuntimeError):  # No locator applies, as with a restrictive NUMBA_CACHE_LOCATOR_CLASSES.
        dispatcher._cache = _KernelCache(function)
    if not str(function.__annotations__["return"]).startswith("tuple["):
        return cast(Function, dispatcher)

    @wraps(function)
    def call_interruptibly(*arguments: object) -> object:
        try:
            return dispatcher(*arguments)
        except SystemError as error:  # Numba wraps a KeyboardInterrupt that arrives before it boxes the tuple.
            cause: BaseException = error
            while isinstance(cause, SystemError) and cause.__cause__:
                cause = cause.__cause__
            raise cause from None

    return cast(Function, call_interruptibly)


def inner_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel that only other kernels call and that allocates nothing, without array reference counting."""
    return cast(Function, _create_dispatcher(function, **_INNER_OPTIONS))


def vector_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile an inner kernel whose floating-point sums may be reordered, so that they vectorise."""
    return cast(Function, _create_dispatcher(function, **_INNER_OPTIONS, fastmath={"reassoc", "contract"}))


def intrinsic(function: Callable[..., Any]) -> Any:
    """Apply Numba's `intrinsic`, and register the module so that its callers are recompiled when it changes."""
    _compute_fingerprint(function)
    return extending.intrinsic(function)


def _create_dispatcher[Function: Callable[..., Any]](function: Function, **options: object) -> Any:
    if numba.config.DISABLE_JIT:
        raise RuntimeError("bayeswatch's kernels only run compiled; unset NUMBA_DISABLE_JIT")
    _compute_fingerprint(function)
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    # Numba would compile a callee once more for every constant that is passed to it.
    get_call_template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, keywords: get_call_template(
        tuple(map(numba.types.unliteral, args)), keywords
    )
    return dispatcher


def _compute_fingerprint(function: Callable[..., Any]) -> str:
    """Hash the function's module, with the constants and kernels that it imports. Numba's own stamp omits imports.

    The file's modification time is included, so that an upgrade recompiles everything. It is truncated to seconds,
    which is the precision of archives and container images.
    """
    if function.__module__ not in _fingerprints:
        path, global_values = Path(function.__globals__["__file__"]), function.__globals__.values()
        constants: list[object] = [value for value in global_values if isinstance(value, int | float | np.dtype)]
        constants += [list(value) for value in global_values if isinstance(value, EnumType)]
        fields = [value._fields for value in global_values if isinstance(value, type) and hasattr(value, "_fields")]
        modules = [getattr(value, "__module__", "") for value in global_values if callable(value)]
        kernels = [_fingerprints[module] for module in modules if module in _fingerprints]
        sources = path.read_bytes(), int(path.stat().st_mtime), numba.__version__, constants, fields, kernels
        _fingerprints[function.__module__] = _compute_digest(sources)
    return _fingerprints[function.__module__]


def _compute_digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


class _CompilationLogger(event.Listener):  # type: ignore[misc]
    """Logs the first cache miss, to explain the delay."""

    has_logged = False

    def on_start(self, compilation: Any) -> None:
        if not self.has_logged and compilation.data["dispatcher"].py_func.__module__.startswith("bayeswatch."):
            self.has_logged = True
            logging.getLogger(__name__).info("Compiling for this machine. This happens once and takes up to a minute.")

    def on_end(self, _: object) -> None:
        pass


event.register("numba:compile", _CompilationLogger())
