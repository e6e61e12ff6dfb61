"""Middleware for vLLM's API: every route but /health needs a key.

vLLM's own `--api-key` guards only a few prefixes. It leaves open /invocations, which runs
completions, and routes that reconfigure the engine.
"""

from __future__ import annotations

import hmac
import os
from collections.abc import Awaitable, Callable
from typing import Any

KEY_VARIABLE = "VLLM_API_KEY"
KEYS_VARIABLE = "SPARKWHEELS_API_KEYS"  # One on each line. vLLM's variable holds only one.

Message = dict[str, Any]
Send = Callable[[Message], Awaitable[None]]


class KeyGuard:
    def __init__(self, app: Callable[[Message, Any, Send], Awaitable[None]]) -> None:
        self._app = app
        keys = os.environ.get(KEYS_VARIABLE) or os.environ.get(KEY_VARIABLE, "")
        self._keys = keys.encode().splitlines()

    async def __call__(self, scope: Message, receive: Any, send: Send) -> None:
        if scope["type"] == "lifespan" or _is_public(scope) or self._has_key(scope):
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            headers = [(b"content-type", b"application/json"), (b"www-authenticate", b"Bearer")]
            await send({"type": "http.response.start", "status": 401, "headers": headers})
            await send({"type": "http.response.body", "body": b'{"error":"Unauthorized"}'})

    def _has_key(self, scope: Message) -> bool:
        scheme, _, given = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        matches = [hmac.compare_digest(given, key) for key in self._keys]
        return scheme.lower() == b"bearer" and any(matches)


def _is_public(scope: Message) -> bool:
    if scope.get("method") == "OPTIONS":
        # A browser's preflight cannot carry a key. The CORS layer answers it, before any route.
        return {b"origin", b"access-control-request-method"} <= dict(scope["headers"]).keys()
    return scope["path"] in ("/health", scope.get("root_path", "") + "/health")
