"""Who may call the service."""

import ipaddress
import secrets
from urllib.parse import urlsplit

from fastapi import HTTPException, Request


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def refuse_other_sites(request: Request) -> None:
    """A browser lets any page send requests to any address, but says which page it was."""
    origin, host = request.headers.get("origin"), request.headers.get("host")
    is_foreign = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
    is_link = request.method == "GET" and request.headers.get("sec-fetch-dest") == "document"
    if (is_foreign and not is_link) or (origin and origin.partition("://")[2] != host):
        raise HTTPException(403, "requests from other sites' pages are refused")


def require_local_name(request: Request) -> None:
    """Without a token, another site could point its own name at this machine, and so count as the same site."""
    try:
        name = urlsplit("//" + request.headers.get("host", "")).hostname
    except ValueError:
        name = None
    if not is_loopback(name or ""):
        raise HTTPException(403, "without a token, call the service as localhost or 127.0.0.1")


def require_secret(request: Request, secret: str, advice: str) -> None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secrets.compare_digest(given.strip().encode(), secret.encode()):
        raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
