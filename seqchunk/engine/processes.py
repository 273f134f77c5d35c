"""Runs a function in worker processes, for code that holds the GIL.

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
from typing import Any, NamedTuple

import numpy as np
import torch

from seqchunk._util.forks import Origin
from seqchunk.errors import ConfigError, DataError

SOCKET_BUFFER = 2**22
_UNPICKLABLE = (pickle.PicklingError, AttributeError, TypeError)


class _Worker(NamedTuple):
    process: BaseProcess
    connection: socket.socket


class Processes:
    """Stands for a function. Each call, from any thread, borrows one of `count` processes.

    With no processes, the function runs in the caller's thread.
    """

    def __init__(self, function: Callable[[Any], Any], count: int) -> None:
        self._function = function
        self._origin = Origin()
        self._workers: list[_Worker] = []
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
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
        parent_end, child_end = socket.socketpair()
        child_end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BUFFER)
        arguments = (self._function, child_end, parent_end)
        process = multiprocessing.Process(target=_serve, args=arguments, daemon=True)
        with child_end:
            try:
                process.start()
            except _UNPICKLABLE as error:
                parent_end.close()
                raise ConfigError(
                    f"the dataset, collate_fn or transform cannot be sent to a spawned process "
                    f"({error}): define it at the top of a module, or set num_workers: 0"
                ) from error
        worker = _Worker(process, parent_end)
        self._workers.append(worker)
        self._idle.put(worker)

    def __call__(self, argument: Any) -> Any:
        if not self._workers:
            return self._function(argument)
        worker = self._idle.get()
        process, connection = worker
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
        # Pickling drops an error's cause, so the chain comes as a list.
        for effect, cause in pairwise(errors):
            effect.__cause__ = cause
        if errors:
            raise errors[0]
        return result

    def kill(self) -> None:
        """Ends the calls that are under way with an error."""
        if self._origin.forked:
            self._workers.clear()  # A forked copy must leave its parent's workers alone.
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


def _serve(
    function: Callable[[Any], Any], connection: socket.socket, parent_end: socket.socket
) -> None:
    """Runs in a worker, and answers each argument with a result and a chain of errors."""
    # With this copy closed, the input ends when the parent does, however that comes.
    parent_end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    torch.set_num_threads(1)
    threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()
    with suppress(EOFError, OSError):
        while True:
            argument = _receive(connection)
            try:
                _send_result(connection, function(argument))
            except Exception as error:
                trace = RuntimeError(f"in the worker process:\n{traceback.format_exc()}")
                chain = [_portable(error)]
                if error.__cause__ is not None:
                    chain.append(_portable(error.__cause__))
                _send(connection, (None, [*chain, trace]))


def _send_result(connection: socket.socket, result: Any) -> None:
    try:
        _send(connection, (result, []))
    except _UNPICKLABLE as error:
        raise DataError(
            f"a worker process cannot send back what the dataset, collate_fn or transform gave "
            f"({error}): return arrays, numbers and text, or set num_workers: 0"
        ) from error


def _end_with_parent(parent: int) -> None:
    # A worker that is busy, or whose socket another child has inherited, sees no end of input.
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _portable(error: BaseException) -> BaseException:
    """Returns a copy of the error if it survives pickling, or else one that quotes it."""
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
    """Sends the number of buffers, their sizes, and the buffers: a pickle, and then its arrays."""
    arrays: list[pickle.PickleBuffer] = []
    stream = io.BytesIO()
    _Pickler(stream, 5, buffer_callback=arrays.append).dump(value)
    buffers = [memoryview(stream.getvalue()), *(array.raw() for array in arrays)]
    sizes = [buffer.nbytes for buffer in buffers]
    header = struct.pack(f"{len(sizes) + 1}q", len(sizes), *sizes)
    connection.sendall(header + buffers[0])
    for buffer in buffers[1:]:
        connection.sendall(buffer)


def _receive(connection: socket.socket) -> Any:
    [count] = _receive_bytes(connection, 8).cast("q")
    sizes = _receive_bytes(connection, 8 * count).cast("q")
    pickled, *arrays = [_receive_bytes(connection, size) for size in sizes]
    return pickle.loads(pickled, buffers=arrays)


def _receive_bytes(connection: socket.socket, size: int) -> memoryview:
    received = np.empty(size, np.uint8).data
    unfilled = received
    while unfilled:
        count = connection.recv_into(unfilled, 0, socket.MSG_WAITALL)
        if not count:
            raise EOFError
        unfilled = unfilled[count:]
    return received
