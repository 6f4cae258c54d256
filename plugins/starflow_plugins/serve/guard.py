"""Who may ask. Any web page can send requests to loopback, so listening there is not enough."""

import ipaddress
import re
from collections.abc import Mapping
from secrets import compare_digest

from starlette.exceptions import HTTPException


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def admit(headers: Mapping[str, str], token: str, public: bool) -> None:
    """A site can point its own name at loopback, so without a token only loopback's names pass.
    What is `public` tells nothing of the model."""
    host, origin = headers.get("host", ""), headers.get("origin")
    if not token and not is_loopback(re.sub(r":\d+$", "", host)):
        raise HTTPException(403, "without STARFLOW_TOKEN, the Host must be localhost or 127.0.0.1")
    if origin not in (None, f"http://{host}", f"https://{host}"):
        raise HTTPException(403, "requests from another site's pages are refused")
    given = headers.get("authorization", "").encode("latin-1")
    if token and not public and not compare_digest(given, f"Bearer {token}".encode()):
        message = "send the server's token, as the header `Authorization: Bearer TOKEN`"
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
