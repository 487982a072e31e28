"""Waiting for conditions instead of for times."""

import threading
import time
from concurrent.futures import Future

PATIENCE_SECONDS = 20


def wait_until(condition, what="the condition", seconds=PATIENCE_SECONDS):
    """Returns the first true value of `condition()`."""
    deadline, pause = time.monotonic() + seconds, 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def wait_for_stall(progress):
    """Until `progress()` has stood still for a moment."""
    def stands_still():
        before = progress()
        time.sleep(0.3)
        return before == progress()
    wait_until(stands_still, "the transfer to stall", 3 * PATIENCE_SECONDS)


class Background:
    """Calls a function on a thread of its own. `result` returns or raises what it did."""

    def __init__(self, function, *arguments, **options):
        self._future = Future()
        threading.Thread(target=self._run, args=(function, arguments, options), daemon=True).start()

    def _run(self, function, arguments, options):
        try:
            self._future.set_result(function(*arguments, **options))
        except BaseException as error:
            self._future.set_exception(error)

    def done(self):
        return self._future.done()

    def result(self, seconds=3 * PATIENCE_SECONDS):
        return self._future.result(seconds)
