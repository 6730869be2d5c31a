"""Call the compiled loops, from a cache that a process of its own fills on first use."""

import ctypes
import hashlib
import logging
import os
import subprocess
import sys
import threading
from array import array
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile
from typing import Any

import numpy as np
import pyarrow as pa
from platformdirs import user_cache_path

CACHE_VARIABLE = "COMPACTION_CACHE_DIR"

_FORMAT_VERSION = 1
_POLL_SECONDS = 0.1
_DIGEST_BYTES = hashlib.sha256().digest_size
# How numba calls a function: where its result goes, where an exception goes, and its arguments.
_SIGNATURE = (ctypes.c_int32, *4 * [ctypes.c_int64])

logger = logging.getLogger(__name__)
_lock = threading.Lock()


class BadBytesError(ValueError):
    """A loop met something that Parquet does not allow."""


class Loops:
    """Safe on any thread. The loops are those marked `exported` in the `loops` package."""

    def __init__(self, code: bytes) -> None:
        llvm = _llvm()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self._functions: dict[str, Any] = {}

    def call(self, name: str, *arguments: Any, is_brief: bool = False) -> int:
        """Takes integers and contiguous buffers. A brief call keeps the interpreter's lock."""
        words = [0, 0]
        for argument in arguments:
            if isinstance(argument, int):
                words.append(argument)
            elif isinstance(argument, np.ndarray) and argument.flags.c_contiguous:
                words += argument.ctypes.data, argument.nbytes
            else:
                # Arrow refuses a buffer that is not contiguous.
                buffer = pa.py_buffer(argument)
                words += buffer.address, buffer.size
        frame = array("q", words)
        at = frame.buffer_info()[0]
        function = self._functions.get(name) or self._find(name)
        if function[is_brief](at, at + frame.itemsize, at + 2 * frame.itemsize, len(frame) - 2):
            raise BadBytesError(name)
        return frame[0]

    def _find(self, name: str) -> Any:
        with _lock:
            address = self._engine.get_function_address(name)
        if not address:
            raise AssertionError(f"There is no loop named {name}")
        kinds = ctypes.CFUNCTYPE, ctypes.PYFUNCTYPE
        return self._functions.setdefault(name, [kind(*_SIGNATURE)(address) for kind in kinds])


_loaded: dict[Path, Loops] = {}
_failed: set[Path] = set()


def load(heartbeat: Callable[[int], None], *, may_compile: bool) -> Loops | None:
    """None if they are not in the cache, and cannot be put there."""
    with _lock:
        try:
            path = cache_file()
        except (ImportError, OSError, RuntimeError) as error:
            logger.warning(
                "The compiled loops cannot run here, so pyarrow does the work: %s", error
            )
            return None
        if path not in _loaded:
            code = read_cache(path)
            if code is None and may_compile and path not in _failed:
                _compile_elsewhere(path, heartbeat)
                code = read_cache(path)
            if code is None:
                return None
            _loaded[path] = Loops(code)
        return _loaded[path]


def cache_file() -> Path:
    folder = os.environ.get(CACHE_VARIABLE) or user_cache_path("compaction-assets")
    return Path(folder, f"loops-{_FORMAT_VERSION}-{_fingerprint()}.o")


def read_cache(path: Path) -> bytes | None:
    """It is machine code, so it must be whole, and nobody else's to change."""
    with suppress(OSError), path.open("rb") as file:
        status = os.fstat(file.fileno())
        if os.name == "posix" and (status.st_uid not in (0, os.geteuid()) or status.st_mode & 0o22):
            return None
        digest, code = file.read(_DIGEST_BYTES), file.read()
        return code if hashlib.sha256(code).digest() == digest else None
    return None


def write_cache(path: Path, code: bytes) -> None:
    with NamedTemporaryFile(dir=path.parent, suffix=".tmp", delete=False) as file:
        file.write(hashlib.sha256(code).digest() + code)
    os.chmod(file.name, 0o644)
    os.replace(file.name, path)


def check_writable(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=path.parent).close()


def target_machine() -> Any:
    llvm = _llvm()
    cpu, features = _processor()
    is_x86 = llvm.get_process_triple().startswith("x86")
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=cpu,
        features=features,
        opt=3,
        reloc="static" if is_x86 else "default",
        codemodel="jitdefault",
        jit=True,
    )


def _compile_elsewhere(path: Path, heartbeat: Callable[[int], None]) -> None:
    try:
        check_writable(path)
        logger.warning("Compiling faster Parquet code into %s. This is done once.", path.parent)
        problem = _run_compiler(heartbeat)
        remedy = f"Run `python -m {__package__}` to see more"
    except OSError as error:
        problem, remedy = error.strerror, f"Set {CACHE_VARIABLE} to a folder that can be written"
    if read_cache(path) is None:
        _failed.add(path)
        logger.warning(
            "Faster Parquet code cannot be compiled into %s (%s), so this run is slower. %s.",
            *(path.parent, problem or "the file is not this user's", remedy),
        )


def _run_compiler(heartbeat: Callable[[int], None]) -> str | None:
    """Returns its last words, if it fails."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __package__],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        errors="replace",
    ) as process:
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    words = process.communicate(timeout=_POLL_SECONDS)[1].splitlines()
                    break
                heartbeat(0)
        finally:
            process.kill()
    return [f"exit code {process.returncode}", *words][-1] if process.returncode else None


@cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.check_jit_execution()
    return llvm


@cache
def _processor() -> tuple[str, str]:
    return _llvm().get_host_cpu_name(), _llvm().get_host_cpu_features().flatten()


@cache
def _fingerprint() -> str:
    """Of all that the machine code depends on, so that machines can share a home folder."""
    llvm = _llvm()
    digest = hashlib.sha256(
        repr((llvm.llvm_version_info, llvm.get_process_triple(), _processor())).encode()
    )
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:24]
