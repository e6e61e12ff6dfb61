"""The task that measures a running server."""

from sparkwheels.cli.command import Outcome, command
from sparkwheels.cli.models import NAME_HELP
from sparkwheels.core.home import Home
from sparkwheels.util import console
from sparkwheels.util.errors import Failure
from sparkwheels.util.numbers import whole_number

MOST_CLIENTS = 256


@command("models.bench", name=NAME_HELP, clients="How many clients ask at once (default: 8).")
def bench(name: str, clients: str = "8") -> Outcome:
    """Measure a running server's time to the first token, and its tokens a second."""
    from sparkwheels.serving.running import servers, speed

    count = whole_number("--clients", clients, 1, MOST_CLIENTS)
    server = servers.find_server(Home.find(), name)
    try:
        with console.progress(f"Measuring {server.name}"):
            rates = speed.measure(speed.CompletionsApi.of(server, servers.api_key(server)), count)
    except Failure as failure:
        failure.hint = failure.hint or "`sparkwheels models.status` shows whether it is serving."
        raise
    rows = [
        ("first token", f"{rates.first_token * 1000:,.0f} ms"),
        ("reading a long prompt", f"{rates.prefill:,.0f} tokens a second"),
        ("writing, for one client", f"{rates.decode:,.1f} tokens a second"),
        (f"writing, for {count} together", f"{rates.concurrent:,.1f} tokens a second"),
    ]
    data = {"name": server.name, "clients": count, **rates._asdict()}
    return Outcome(data, [console.table((server.name, ""), rows)])
