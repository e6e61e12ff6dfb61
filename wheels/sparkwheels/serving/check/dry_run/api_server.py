"""Set up vLLM's API server: its tokenizer, processors, parsers and routes. No port is opened."""

import asyncio
from argparse import Namespace
from typing import Any

from . import internals
from .internals import find
from .report import Reporter, is_refusal
from .stand_ins import Inert, returning


def set_up(parsed: Namespace, config: Any, engine: Any, reporter: Reporter) -> None:
    tasks = engine.get_supported_tasks()
    internals.replace("connect_to_engine", returning(Inert()))
    try:
        client = find("AsyncLLM").from_vllm_config(config, disable_log_stats=True)
        app = find("build_app")(parsed, tasks, config.model_config)
        asyncio.run(find("init_app_state")(client, app.state, parsed, tasks))
    except Exception as error:
        if not is_refusal(error):
            raise
        reporter.refuse(error)
