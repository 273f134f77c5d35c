"""A function that runs in worker processes, for code that holds the GIL.

Each worker has a socket of its own. With a shared queue, as in `ProcessPoolExecutor`, a worker
that is killed while it writes leaves the reader waiting for good.
"""

import io
import multiprocessing
import os
import pickle
import queue
import signal
import socket
import struct
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from multiprocessing.process import BaseProcess
from typing import Any

import numpy as np
import torch

from seqchunk._util.forks import Origin
from seqchunk.errors import ConfigError, DataError

SOCKET_BUFFER = 2**22
_UNPICKLABLE = pickle.PicklingError, AttributeError, TypeError


class Processes:
    """Threads call it like the function, and each call borrows an idle process."""

    def __init__(self, function: Callable[[Any], Any], count: int) -> None:
        self._function, self._origin = function, Origin()
        self._workers: list[tuple[BaseProcess, socket.socket]] = []
        self._idle: queue.SimpleQueue[tuple[BaseProcess, socket.socket]] = queue.SimpleQueue()
        try:
            for _ in range(count):
                self._start()
        except BaseException:
            self.close()
            raise

    def _start(self) -> None:
        if multiprocessing.current_process().daemon:
            raise ConfigError(
                "a daemonic process, such as a DataLoader's worker, cannot start workers of its "
                "own: set num_workers: 0"
            )
        ours, theirs = socket.socketpair()
        theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BUFFER)
        arguments = self._function, theirs, ours
        process = multiprocessing.Process(target=_serve, args=arguments, daemon=True)
        with theirs:
            try:
                process.start()
            except _UNPICKLABLE as error:
                ours.close()
                raise ConfigError(
                    f"the dataset, collate_fn or transform cannot be sent to a spawned process "
                    f"({error}): define it at the top of a module, or set num_workers: 0"
                ) from error
        self._workers.append((process, ours))
        self._idle.put((process, ours))

    def __call__(self, argument: Any) -> Any:
        if not self._workers:
            return self._function(argument)
        process, connection = worker = self._idle.get()
        try:
            _send(connection, argument)
            result, errors = _receive(connection)
        except (OSError, EOFError) as error:
            process.join(1)
            raise DataError(
                f"worker process {process.pid} ended with exit code {process.exitcode} (-9 often "
                "means that memory ran out). With num_workers: 0, a crash shows its cause."
            ) from error
        finally:
            self._idle.put(worker)
        for effect, cause in pairwise(errors):
            effect.__cause__ = cause
        if errors:
            raise errors[0]
        return result

    def kill(self) -> None:
        """Ends the calls that are under way with an error."""
        if self._origin.forked:
            self._workers.clear()  # a forked copy must leave its parent's workers alone
        for process, connection in self._workers:
            process.kill()
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.kill()
        while self._workers:
            process, connection = self._workers.pop()
            connection.close()
            process.join()
            with suppress(ValueError):
                process.close()


def _serve(function: Callable[[Any], Any], ours: socket.socket, parents: socket.socket) -> None:
    parents.close()  # so that the parent's end, however it comes, is the end of input here
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    torch.set_num_threads(1)
    threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()
    with suppress(EOFError, OSError):
        while True:
            argument = _receive(ours)
            try:
                _send_result(ours, function(argument))
            except Exception as error:
                trace = RuntimeError(f"in the worker process:\n{traceback.format_exc()}")
                chain = [_portable(each) for each in (error, error.__cause__) if each is not None]
                _send(ours, (None, [*chain, trace]))


def _send_result(connection: socket.socket, result: Any) -> None:
    try:
        _send(connection, (result, []))
    except _UNPICKLABLE as error:
        raise DataError(
            f"a worker process cannot send back what the dataset, collate_fn or transform gave "
            f"({error}): return arrays, numbers and text, or set num_workers: 0"
        ) from error


def _end_with_parent(parent: int) -> None:
    """A worker that is busy, or whose socket another child has inherited, sees no end of input."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _portable(error: BaseException) -> BaseException:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # As arrays, tensors travel beside the pickle and are not copied into it.
        if type(value) is torch.Tensor:
            with suppress(TypeError, RuntimeError):
                return torch.from_numpy, (value.numpy(),)
        return NotImplemented


def _send(connection: socket.socket, value: Any) -> None:
    buffers: list[pickle.PickleBuffer] = []
    stream = io.BytesIO()
    _Pickler(stream, 5, buffer_callback=buffers.append).dump(value)
    parts = [memoryview(stream.getvalue()), *(buffer.raw() for buffer in buffers)]
    sizes = struct.pack(f"{len(parts) + 1}q", len(parts), *(part.nbytes for part in parts))
    connection.sendall(sizes + parts[0])
    for part in parts[1:]:
        connection.sendall(part)


def _receive(connection: socket.socket) -> Any:
    def take(size: int) -> memoryview:
        left = whole = np.empty(size, np.uint8).data
        while left:
            if not (count := connection.recv_into(left, 0, socket.MSG_WAITALL)):
                raise EOFError
            left = left[count:]
        return whole

    (count,) = take(8).cast("q")
    first, *buffers = [take(size) for size in take(8 * count).cast("q")]
    return pickle.loads(first, buffers=buffers)
