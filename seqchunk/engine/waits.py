"""Tells from the caller's waits for batches whether the storage is what keeps it waiting."""

import time

from seqchunk._util.cores import seconds_without_a_core, sleeps_without_a_lock, states_of_threads
from seqchunk._util.threads import Threads
from seqchunk.storage.remote import requests_under_way

PATIENCE_SECONDS = 0.02
MOST_PATIENCE_SECONDS = 1.0
BUSY_CORES = 0.9
MOST_OF_THE_READERS = 0.75


class Waits:
    """The time that the caller has waited for reads, and what the process did meanwhile.

    The time went to the storage if the process wanted less than about one core. It wants a core
    while it runs, but also while it is ready to run and another process or a quota keeps it out.
    But on a busy machine even short turns add up to that, so it also counts that most readers are
    seen waiting for a server, a disk or a library's own input.
    """

    def __init__(self) -> None:
        self._seconds_waited = 0.0
        self._seconds_busy = 0.0
        self._patience = PATIENCE_SECONDS
        self._last_look: tuple[float, dict[str, float]] | None = None

    def add(self, seconds_waited: float, seconds_busy: float) -> None:
        self._seconds_waited += seconds_waited
        self._seconds_busy += seconds_busy

    def were_for_storage(self, readers: Threads) -> bool:
        """Judges the waits since the last judgement, once they are long enough for one."""
        most_readers = MOST_OF_THE_READERS * readers.count
        waits_for_servers = requests_under_way() >= most_readers
        if waits_for_servers:
            self._patience = PATIENCE_SECONDS
        if self._seconds_waited < self._patience:
            return False
        cores_used = self._seconds_busy / self._seconds_waited
        self._seconds_waited = 0.0
        self._seconds_busy = 0.0
        if cores_used >= BUSY_CORES:
            return False
        if waits_for_servers:
            return True
        states = states_of_threads()
        sleeping_readers = sum(map(sleeps_without_a_lock, readers.native_ids()))
        if max(states.count("D"), sleeping_readers) >= most_readers:
            self._patience = PATIENCE_SECONDS
            return True
        cores_denied = self._cores_denied()
        if cores_denied is None:
            return False
        if cores_used + cores_denied >= BUSY_CORES:
            # A look at all threads is dear, so on a busy machine it is taken less and less often.
            self._patience = min(2 * self._patience, MOST_PATIENCE_SECONDS)
            return False
        self._patience = PATIENCE_SECONDS
        return "R" not in states

    def _cores_denied(self) -> float | None:
        """Returns how many threads waited for a core, on average, since the last look, if any."""
        earlier_look = self._last_look
        now = time.perf_counter()
        denied = seconds_without_a_core()
        self._last_look = (now, denied)
        if earlier_look is None:
            return None
        then, denied_then = earlier_look
        seconds = sum(denied[thread] - denied_then.get(thread, 0.0) for thread in denied)
        return seconds / (now - then)
