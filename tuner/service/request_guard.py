"""WSGI middleware that rejects requests which another website makes through a user's browser."""

from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment


class RequestGuard:
    """Checks `Host` against DNS rebinding, and `Origin` against cross-site requests.

    Any port is accepted, because an SSH tunnel or a container can publish another one.
    """

    def __init__(self, application: WSGIApplication, allowed_hosts: Iterable[str]) -> None:
        self._application = application
        self._allowed_hosts = {_parse_host_name(host) for host in allowed_hosts} - {""}

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if (reason := self._find_violation(environ)) is None:
            return self._application(environ, start_response)
        headers = {"Content-Type": "text/plain; charset=utf-8", "X-Content-Type-Options": "nosniff"}
        start_response("403 Forbidden", list(headers.items()))
        return [f"{reason}\n".encode()]

    def _find_violation(self, environ: WSGIEnvironment) -> str | None:
        host, origin = environ.get("HTTP_HOST", ""), environ.get("HTTP_ORIGIN")
        host_name = _parse_host_name(host)
        if not (is_fixed_host(host_name) or host_name in self._allowed_hosts):
            return f"Host {host!r} is not allowed. Start tuner dashboard with --allow-host NAME."
        if origin is not None:
            is_same_origin = origin.partition("://")[2].lower() == host.lower()
            # A reverse proxy can replace Host with the address that it connects to.
            is_proxied = _parse_host_name(origin) in self._allowed_hosts
            if not (is_same_origin or is_proxied):
                return f"Origin {origin!r} does not match Host {host!r}."
        # An image or a frame on another site sends no Origin. A link from there is allowed.
        is_cross_site = environ.get("HTTP_SEC_FETCH_SITE") in ("cross-site", "same-site")
        if is_cross_site and environ.get("HTTP_SEC_FETCH_DEST") != "document":
            return "Another site cannot embed the dashboard."
        return None


def is_fixed_host(name: str) -> bool:
    """Return whether `name` is an IP address or localhost, which DNS cannot rebind."""
    with suppress(ValueError):
        ip_address(name)
        return True
    return name.rpartition(".")[2] == "localhost"


def _parse_host_name(address: str) -> str:
    """Return the lower-case host name of a URL or `host:port`, or "" if it is malformed."""
    with suppress(ValueError):
        return urlsplit(address if "://" in address else f"//{address}").hostname or ""
    return ""
