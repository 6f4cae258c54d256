"""The `serve` command. Like `starflow.cli`, it imports late."""

import os
import socket
from contextlib import suppress
from pathlib import Path

import click

from starflow import StarflowError
from starflow_plugins.extras import needing_extra

_SHORTEST_TOKEN = 16


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise StarflowError(
            f"cannot listen on {host}, port {port}: {error.strerror}; try another --port or --host"
        ) from None
    # Connections inherit this. Without it, each reply waits 40 ms between its head and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="0 takes any free one.")
@click.option("--host", default="127.0.0.1", help="Any but loopback needs STARFLOW_TOKEN.")
@click.option(
    "--decisions",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where verdicts go. By default the run's `decisions`, or decisions.jsonl in its folder.",
)
@click.option("--threads", type=int, help="By default, all the cores in reach.")
@click.option("--plugin", "plugins", multiple=True, type=click.Path(), help="A plugin's .py file.")
def serve(
    model: Path,
    port: int,
    host: str,
    decisions: Path | None,
    threads: int | None,
    plugins: list[str],
) -> None:
    """Answer queries over HTTP, and review predicted links in a browser.

    \b
      starflow serve runs/films --port 8000
    """
    with needing_extra("serve", "`serve`", "starlette", "uvicorn", "httptools"):
        import uvicorn

        from starflow_plugins.serve.app import application
    from starflow_plugins.serve.guard import is_loopback
    from starflow_plugins.serve.served import Watched

    token = os.environ.get("STARFLOW_TOKEN", "")
    if (token or not is_loopback(host)) and len(token) < _SHORTEST_TOKEN:
        raise StarflowError(
            f"to listen on {host or 'every address'} with a token, which any host but loopback "
            f"needs, set STARFLOW_TOKEN to a secret of {_SHORTEST_TOKEN} characters or more"
        )
    app = application(Watched(model.expanduser(), plugins, threads, decisions), token)
    with _listen(host, port) as listener, suppress(KeyboardInterrupt):
        place = f"[{host}]" if ":" in host else host
        click.echo(f"serving at http://{place}:{listener.getsockname()[1]}/", err=True)
        config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none")
        uvicorn.Server(config).run([listener])
