"""Usage: example.py PROGRAM CONFIG. Runs ringway, and a small server for each backend of its config."""

import signal
import subprocess
import sys
import threading
import time
import tomllib
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INVITATION = """
ringway is running. In another terminal:

  # A key stays on one backend.
  for i in 1 2 3; do curl -H 'X-User-Id: alice' http://{listen}/; done

  # Different keys spread over all of them.
  for user in bob carol dave erin frank grace; do curl -H "X-User-Id: $user" http://{listen}/; done

  # Shares, health and load. A browser gets a live page.
  curl http://{admin}/status

Ctrl-C stops it all.
"""


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


def start_backend(name: str, address: str) -> None:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            body = f"backend {name} served {self.headers.get('X-User-Id', 'a visitor')}\n".encode()
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, format: str, *arguments: object) -> None:
            """Probes would fill the terminal."""

    host, _, port = address.rpartition(":")
    try:
        server = Server((host, int(port)), Handler)
    except OSError as error:
        sys.exit(f"error: example backend {name} cannot listen on {address}: {error.strerror}")
    threading.Thread(target=server.serve_forever, daemon=True).start()


def is_ready(admin: str) -> bool:
    connection = HTTPConnection(admin, timeout=1)
    try:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


def main(program: str, path: str) -> int:
    checked = subprocess.run([program, "check", path], stdout=subprocess.DEVNULL)
    if checked.returncode:
        return checked.returncode
    with open(path, encoding="utf-8-sig") as file:
        config = tomllib.loads(file.read())
    for backend in config["pools"]["web"]["backends"]:
        if isinstance(backend, str):
            backend = {"address": backend}
        start_backend(backend.get("name", backend["address"]), backend["address"])

    # In a session of its own, it gets Ctrl-C once, from here. A second one would cut its shutdown short.
    with subprocess.Popen([program, "run", path], start_new_session=True) as ringway:
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT:
            signal.signal(number, lambda *_: ringway.terminate())
        admin = config["admin"]["listen"]
        while ringway.poll() is None and not is_ready(admin):
            time.sleep(0.05)
        if ringway.poll() is None:
            print(INVITATION.format(listen=config["listen"], admin=admin), flush=True)
    return ringway.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
