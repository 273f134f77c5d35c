"""Waits that Ctrl-C ends, in whichever thread they are.

Note [Ending a wait]
Python raises `KeyboardInterrupt` only in the main thread, and only between two calls of compiled
code. So a call that may hang runs in a helper thread, and its caller waits in short steps. In the
main thread, the interruption ends that wait, and on its way out closes the pools of `threads.py`.
A worker asks at each step whether its pool is closed. The helper is left to finish alone.

Handing a call over costs a third of a short request. The threads that fetch an epoch's chunks are
spared that: their pool waits for them only briefly, so they can themselves be left behind.
"""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from seqchunk._util.forks import PerProcess
from seqchunk.errors import MachineFault

Result = TypeVar("Result")

_STEP_SECONDS = 0.1
_IDLE_SECONDS = 2


class Wanted:
    """Whether anybody still wants some threads' work. It is part of the work of its maker.

    Args:
        is_awaited: Whether closing waits for those threads without a limit.
    """

    def __init__(self, is_awaited: bool) -> None:
        self.is_awaited = is_awaited
        self._outer: Wanted | None = getattr(_thread, "wanted", None)
        self._is_withdrawn = False

    def applies_to_this_thread(self) -> None:
        _thread.wanted = self

    def withdraw(self) -> None:
        self._is_withdrawn = True

    def __bool__(self) -> bool:
        return not self._is_withdrawn and (self._outer is None or bool(self._outer))


_thread = threading.local()


def _check_wanted() -> None:
    if not getattr(_thread, "wanted", True):
        raise MachineFault("the workers have stopped")
    check_interrupted()


def check_interrupted() -> None:
    """Raises once Ctrl-C has ended the program, which would wait for this thread of the user's."""
    if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        return
    # While Python waits for a `ThreadPoolExecutor` at exit, the main thread still counts as alive.
    if getattr(threading, "_SHUTTING_DOWN", False) or not threading.main_thread().is_alive():
        raise KeyboardInterrupt


def pause(seconds: float) -> None:
    """Sleeps, or raises once this thread's work is no longer wanted."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        _check_wanted()
        time.sleep(min(left, _STEP_SECONDS))


def interruptibly(call: Callable[[], Result]) -> Result:
    """Returns `call()`, or raises once this thread's work is no longer wanted."""
    _check_wanted()
    if hasattr(_thread, "wanted") and not _thread.wanted.is_awaited:
        return call()
    try:
        helper = _idle_helpers.get().pop()
    except IndexError:
        helper = _Helper()
    outcomes: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
    helper.calls.put((call, outcomes))
    while True:
        try:
            result, error = outcomes.get(timeout=_STEP_SECONDS)
            break
        except Empty:
            pass
        _check_wanted()
    if error is None:
        return result
    try:
        raise error
    finally:
        del error  # its traceback would keep the callers' frames in a cycle


class _Helper:
    """A thread that makes one call at a time, and ends when it has been idle for a while."""

    def __init__(self) -> None:
        self.calls: SimpleQueue[tuple[Callable[[], Any], SimpleQueue[Any]]] = SimpleQueue()
        self._idle = _idle_helpers.get()
        threading.Thread(target=self._serve, name="seqchunk request", daemon=True).start()

    def _serve(self) -> None:
        while True:
            try:
                self._run(*self.calls.get(timeout=_IDLE_SECONDS))
            except Empty:
                try:
                    self._idle.remove(self)
                    return
                except (ValueError, IndexError):  # it has just been taken, or another has
                    pass

    def _run(self, call: Callable[[], Any], outcomes: SimpleQueue[Any]) -> None:
        try:
            result = call()
        except BaseException as error:
            self._idle.append(self)
            outcomes.put((None, error))
        else:
            self._idle.append(self)
            outcomes.put((result, None))


_idle_helpers: PerProcess[deque[_Helper]] = PerProcess(deque)
