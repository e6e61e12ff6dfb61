"""A vLLM plugin that keeps torch's rendezvous store to the address at which the nodes meet.

The store takes no password, and by default listens on every address of the head. torch has no
setting for that, but it accepts a socket that is already bound.
"""

from __future__ import annotations

import socket
from importlib import import_module
from typing import Any


def register() -> None:
    from torch.distributed import TCPStore

    def bound_store(*args: Any, **options: Any) -> Any:
        if options.get("is_master") and "master_listen_fd" not in options:
            try:
                listener = socket.create_server((options["host_name"], options["port"]))
            except OSError:
                pass  # This process serves that port already, and torch shares the store.
            else:
                options["master_listen_fd"] = listener.detach()
        return TCPStore(*args, **options)

    # As an attribute of torch.distributed, this name is a function and not the module.
    vars(import_module("torch.distributed.rendezvous"))["TCPStore"] = bound_store
