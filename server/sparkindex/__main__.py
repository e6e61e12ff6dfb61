"""Run the index under gunicorn, on a listening socket that it inherits.

    python -m sparkindex DESCRIPTOR [--until-stdin-closes]

The settings come as JSON in the environment, which keeps the token out of `ps`.
"""

import argparse
import json
import os
import select
import signal
import sys
import threading
from typing import Any

from gunicorn.app.base import BaseApplication

from sparkindex.app import create_app
from sparkindex.settings import SETTINGS_VARIABLE, IndexSettings


class _Server(BaseApplication):  # type: ignore[misc]
    def __init__(self, settings: IndexSettings, descriptor: int, until_stdin_closes: bool) -> None:
        self._settings = settings
        self._descriptor = descriptor
        # Only the master keeps this pipe's writing end, so the pipe closes when the master dies.
        lifeline, self._lifeline_end = os.pipe()
        self._watched = [lifeline, *([sys.stdin.fileno()] if until_stdin_closes else [])]
        super().__init__()

    def load_config(self) -> None:
        options = {
            "bind": f"fd://{self._descriptor}",
            "worker_class": "sparkindex.worker.ConnectionWorker",
            "workers": 1,
            "preload_app": True,
            "timeout": 300,  # The host may be compiling on every core.
            "graceful_timeout": 5,
            "keepalive": self._settings.stall_seconds,
            "loglevel": "warning",
            "certfile": self._settings.tls_cert,
            "keyfile": self._settings.tls_key,
            "post_fork": lambda master, _worker: self._watch(master.pid),
            "control_socket_disable": True,
        }
        for name, value in options.items():
            if name in self.cfg.settings:  # Older gunicorns have no control socket.
                self.cfg.set(name, value)

    def load(self) -> Any:
        return create_app(self._settings)

    def _watch(self, master: int) -> None:
        """In the worker, end both processes as soon as the master dies or stdin closes."""
        os.close(self._lifeline_end)

        def exit_when_one_closes() -> None:
            select.select(self._watched, [], [])
            if os.getppid() == master:
                os.kill(master, signal.SIGKILL)
            os._exit(0)

        threading.Thread(target=exit_when_one_closes, daemon=True).start()


def main() -> None:
    parser = argparse.ArgumentParser("sparkindex", description="See `sparkwheels index.serve`.")
    parser.add_argument("descriptor", type=int)
    parser.add_argument("--until-stdin-closes", action="store_true")
    arguments = parser.parse_args()
    settings = IndexSettings(**json.loads(os.environ.pop(SETTINGS_VARIABLE)))
    _Server(settings, arguments.descriptor, arguments.until_stdin_closes).run()


if __name__ == "__main__":
    main()
