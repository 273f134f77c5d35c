"""Why a request failed, and whether and when it is made again.

obstore tells why only in an error's text. That text quotes the URL and the server's answer, so it
is never passed on. obstore's own pauses hardly grow, so that its ten retries end within seconds.
"""

import logging
import math
import random
import re
import time
from dataclasses import dataclass

from seqchunk._util.waiting import pause
from seqchunk.errors import without_secrets

PATIENCE = 180.0
"""For how many seconds a request is made again, from its own or its host's first failure."""
PATIENCE_WITH_A_STRANGER = 3.0
"""The same, for a failure that may be a slip, at a host that is not known to have ever answered."""
FIRST_PAUSE = 0.1
LONGEST_PAUSE = 15.0
WARN_AFTER = 10.0
FORGET_AFTER = 60.0
"""Failures that lie further apart than a timeout and a pause belong to different outages."""

_PASSING_STATUSES = (408, 429, *set(range(500, 600)) - {501, 505})
_SERVICE_FOR_KEYS = re.compile(r"//(169\.254\.169\.254|metadata\.google\.internal)/")
logger = logging.getLogger("seqchunk")
_random = random.SystemRandom()  # the user's seeded generator must not move


@dataclass(frozen=True)
class Failure:
    """One failed request, by the text of obstore's error."""

    text: str

    @property
    def status(self) -> int:
        """Returns the status of the server's answer, or 0 if that is not what went wrong."""
        match = re.search(r"status code: (\d{3})", self.text)
        return int(match[1]) if match else 0

    @property
    def is_refusal(self) -> bool:
        return self.status in (401, 403)

    @property
    def ignores_ranges(self) -> bool:
        return bool(re.search("Range request not supported|non-partial response", self.text))

    @property
    def may_be_a_slip(self) -> bool:
        """Returns whether a wrong address, or a lack of keys, fails in this way too.

        A timeout is an outage. But without keys, obstore asks the cloud's service for them, which
        is silent on any other machine.
        """
        if self.status or not re.search(r"\bConnect,", self.text):
            return False
        return "TimedOut" not in self.text or bool(_SERVICE_FOR_KEYS.search(self.text))

    @property
    def may_pass(self) -> bool:
        """Returns whether the same request may well succeed later."""
        if self.status:
            return self.status in _PASSING_STATUSES or "<Code>RequestTimeout<" in self.text
        is_in_transit = "HttpError" in self.text
        return is_in_transit and not re.search(r"kind: (Builder|Redirect),", self.text)

    @property
    def cause(self) -> str:
        if "dns error" in self.text:
            return "the host's name is not known"
        if "ConnectionRefused" in self.text:
            return "the connection was refused"
        if "TimedOut" in self.text:
            return "it timed out"
        if re.search("ConnectionReset|IncompleteMessage", self.text):
            return "the connection was lost"
        first_line = self.text.partition("\n")[0]
        return without_secrets(first_line.rpartition(" - ")[2])

    def __str__(self) -> str:
        if self.ignores_ranges:
            return (
                "the server ignores requests for a range of bytes, so every chunk would cost the "
                "whole file. Download the data, or use a server that takes ranges"
            )
        status = re.search(r"status code: (\d{3}[A-Za-z ]*)", self.text)
        if not status:
            return f"the request failed ({self.cause}). Check the address, the keys and the network"
        answer = f"the server answered {status[1].strip()}"
        if code := re.search(r"<Code>(\w+)</Code>", self.text):
            answer += f" ({code[1]})"
        if self.is_refusal:
            answer += (
                ". Check that the keys in the environment, or the URL's signature, allow this and "
                "have not expired. Where they allow no listing, a missing object is refused too"
            )
        return answer


@dataclass
class Host:
    """What this process knows of a server.

    Requests share its outage, since those that stand in line would else wait one after another.
    """

    has_answered: bool = False
    failing_since: float = math.inf
    failed_at: float = -math.inf
    warned_at: float = -math.inf

    def note_success(self) -> None:
        self.has_answered = True
        self.failing_since = math.inf

    def note_failure(self, now: float) -> None:
        if self.failing_since > now or now > self.failed_at + FORGET_AFTER:
            self.failing_since = now
        self.failed_at = now


_hosts: dict[str, Host] = {}


def host_of(url: str) -> Host:
    scheme_and_name = "/".join(url.split("/", 3)[:3])
    return _hosts.setdefault(scheme_and_name, Host())


class Retries:
    """The pauses between the attempts at one request, from its first failure on."""

    def __init__(self, url: str, host: Host) -> None:
        self._url = url
        self._host = host
        self._began = time.monotonic()
        self._pause = FIRST_PAUSE
        self.seconds = 0.0
        """For how long the request or its host has been failing."""

    def wait(self, failure: Failure) -> bool:
        """Waits until the next attempt is due, or returns False if there is to be none."""
        host = self._host
        if failure.status:
            host.has_answered = True
        if not failure.may_pass:
            return False
        now = time.monotonic()
        host.note_failure(now)
        self.seconds = now - min(self._began, host.failing_since)
        patience = PATIENCE
        if failure.may_be_a_slip and not host.has_answered:
            patience = PATIENCE_WITH_A_STRANGER
        left = patience - self.seconds
        if left <= 0:
            return False
        if self.seconds >= WARN_AFTER and now > host.warned_at + PATIENCE:
            host.warned_at = now
            logger.warning("%s: %s. Retrying for %.0f s more.", self._url, failure, left)
        # By chance, so that the ranks of a job do not all come back at the same moment.
        pause(min(self._pause * _random.uniform(0.5, 1), left))
        self._pause = min(2 * self._pause, LONGEST_PAUSE)
        return True
