"""Steady traffic in the background of a scenario."""

import itertools
import time

from .waiting import Background, wait_until


class Load:
    """Clients that each ask for the keys in turn, within a `with` block. An exception in one fails it."""

    def __init__(self, proxy, keys=(None,), clients=4, reconnect=False):
        self.answers = []  # (key, status, backend), in order of arrival.
        self._running = True
        self._clients = [Background(self._work, proxy, keys[start::clients] or keys, reconnect)
                         for start in range(clients)]

    def _work(self, proxy, keys, reconnect):
        client = proxy if reconnect else proxy.client()
        for key in itertools.takewhile(lambda _: self._running, itertools.cycle(keys)):
            response = client.get(key=key)
            self.answers.append((key, response.status, response.backend))

    def wait_for(self, count):
        """Until that many further requests are answered."""
        goal = len(self.answers) + count
        wait_until(lambda: len(self.answers) >= goal or any(each.done() for each in self._clients), "traffic",
                   60)

    @property
    def statuses(self):
        return {status for _, status, _ in self.answers}

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._running = False
        for client in self._clients:
            client.result()


class Arrivals:
    """Requests at a steady rate, each on a new connection, whether or not earlier ones are answered."""

    def __init__(self, proxy, rate, keys, method="GET"):
        self.answers = []  # (key, status, backend), in order of arrival.
        self._proxy, self._method = proxy, method
        self._requests = []
        self._running = True
        self._sender = Background(self._send, rate, keys)

    def _ask(self, key):
        response = self._proxy.request(self._method, body=b"x" if self._method == "POST" else None, key=key)
        self.answers.append((key, response.status, response.backend))

    def _send(self, rate, keys):
        start = time.monotonic()
        for number, key in enumerate(itertools.islice(itertools.cycle(keys), 120 * rate)):
            time.sleep(max(0, start + number / rate - time.monotonic()))
            if not self._running:
                break
            self._requests.append(Background(self._ask, key))

    def wait_for(self, count):
        """Until that many further requests are answered."""
        goal = len(self.answers) + count
        wait_until(lambda: len(self.answers) >= goal, "traffic", 60)

    @property
    def failures(self):
        return sum(status != 200 for _, status, _ in self.answers)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._running = False
        self._sender.result()
        for each in self._requests:
            each.result()
