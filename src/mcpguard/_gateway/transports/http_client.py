"""Makes the HTTP client for a URL, with the proxy and certificates that the environment names."""

import ipaddress
import os
import socket
from http.cookiejar import CookieJar, DefaultCookiePolicy
from urllib.request import getproxies, proxy_bypass

import httpx2

from .interfaces import Unreachable

_PROXY_VARIABLES = "HTTP_PROXY, HTTPS_PROXY or ALL_PROXY"


def client_for(url: httpx2.URL, timeout: httpx2.Timeout, *, cookies: bool) -> httpx2.AsyncClient:
    """The client is for this URL's origin alone. Raises Unreachable."""
    direct = is_this_machine(url.host)
    try:
        # Loading the certificates takes a while, and plain HTTP has no use for them.
        verify = httpx2.create_ssl_context() if url.scheme == "https" else False
    except OSError as error:
        variable = "SSL_CERT_FILE" if os.environ.get("SSL_CERT_FILE") else "SSL_CERT_DIR"
        cause = f"the certificates in {variable} cannot be read ({error.strerror})"
        raise Unreachable(f"{cause}; correct or unset that variable") from None
    try:
        return httpx2.AsyncClient(
            verify=verify,
            trust_env=not direct,
            timeout=timeout,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=None if cookies else [])),
        )
    except (ValueError, ImportError, OSError, httpx2.InvalidURL) as error:
        # The error's own text may quote the proxy's password.
        socks = isinstance(error, ImportError)
        cure = "install socksio for a SOCKS proxy" if socks else "correct it"
        cause = f"the proxy in {_PROXY_VARIABLES} cannot be used"
        raise Unreachable(f"{cause}; {cure}, or unset that variable") from None


def explain(error: httpx2.HTTPError, url: httpx2.URL) -> Unreachable:
    if isinstance(error, httpx2.LocalProtocolError):  # its text quotes the header
        return Unreachable("a header cannot be sent")
    cause = str(error) or "the connection was lost"
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        cause += "; to trust a private authority, name its certificate in SSL_CERT_FILE"
    elif isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
        has_proxy = {url.scheme, "all"} & getproxies().keys()
        if has_proxy and not is_this_machine(url.host) and not proxy_bypass(url.host):
            cause += f"; check the proxy in {_PROXY_VARIABLES}, or add the host to NO_PROXY"
    return Unreachable(cause)


def is_this_machine(host: str) -> bool:
    """In any spelling that leads here, such as `app.localhost`, `127.1` or `0.0.0.0`."""
    if host.removesuffix(".").rpartition(".")[2] == "localhost":
        return True
    try:
        address = ipaddress.ip_address(host if ":" in host else socket.inet_aton(host))
    except (OSError, ValueError):
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
