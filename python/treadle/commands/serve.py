"""`treadle serve`: names the models, and decides who may use them."""

import ipaddress
import logging
import os
import socket
from pathlib import Path
from typing import Any

from treadle.commands import UsageError
from treadle.errors import Error
from treadle.serve import create_app
from treadle.serve.server import bound_socket, serve_forever
from treadle.sources import HUB


def run(
    models: list[str],
    host: str,
    port: int,
    no_api_key: bool,
    allowed_hosts: list[str],
    api_key: str | None = None,
    **options: Any,
) -> int:
    sources = dict(map(_name_model, models))
    if len(sources) < len(models):
        raise UsageError("two models have the same name; give each as NAME=MODEL")
    api_key = None if no_api_key else api_key or os.environ.get("TREADLE_API_KEY") or None
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise UsageError(f"--host {host!r} is no address: {error}") from None
    if ipaddress.ip_address(address[0]).is_loopback:
        allowed_hosts = [host, *allowed_hosts]
    elif api_key is None and not no_api_key:
        raise UsageError(
            f"other machines can reach {host!r}, so the server needs a key\n"
            "  set TREADLE_API_KEY or --api-key, or go without by --no-api-key"
        )
    else:
        allowed_hosts = ["*"]
    try:
        listener = bound_socket(family, address)
    except OSError as error:
        raise Error(f"cannot listen on {host!r}, port {port}: {error.strerror}; choose another with --port") from None
    # Under overload the log has thousands of lines a second, and none shows these.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("treadle.serve").setLevel(logging.INFO)
    with listener:
        serve_forever(create_app(sources, api_key=api_key, allowed_hosts=allowed_hosts, **options), listener)
    return 0


def _name_model(text: str) -> tuple[str, str]:
    """Without NAME=, a model is named after its repository, its folder or its file."""
    name, equals, source = text.partition("=")
    if equals and "/" not in name and not os.path.exists(text):
        return name, source
    if text.startswith(HUB):
        return text.removeprefix(HUB).partition("/")[2].partition("/")[0] or "model", text
    path = Path(os.path.abspath(text))
    return path.name if path.is_dir() else path.stem, text
