"""Parses a server's URL, and writes the bytes of a request to it."""

import http.client
import os
import socket
import ssl
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from servemake.errors import EndpointError, InputError

API_KEY_VARIABLES = ("SERVEMAKE_API_KEY", "OPENAI_API_KEY")
AUTHORITY_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR")
SIMULATOR_OWNER = "servemake-simulator"  # the simulator lists its models under this owner
_ROUTES = ("/chat/completions", "/completions", "/models")
_TIMEOUT_S = 10
# It does not quote the URL, which may be private: a job's failure is stored and published.
_NO_URL = "The address is not a URL such as http://localhost:8000."


class ServedModel(msgspec.Struct, frozen=True):
    id: str
    owned_by: str | None = None
    root: str | None = None  # vLLM: what the served name stands for
    max_model_len: int | None = None

    @property
    def is_simulated(self) -> bool:
        return self.owned_by == SIMULATOR_OWNER


class _ModelList(msgspec.Struct):
    data: list[ServedModel]


def api_key(named: str | None = None) -> str | None:
    for variable in (named,) if named else API_KEY_VARIABLES:
        if key := os.environ.get(variable, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise InputError(f"{variable} holds characters that HTTP cannot carry.")
            return key
    return None


def authorization(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def trusted_authorities() -> str:
    """Returns the file or folder of certificates that every client trusts."""
    system = ssl.get_default_verify_paths()
    places = (*map(os.environ.get, AUTHORITY_VARIABLES), system.cafile, system.capath)
    if found := next(filter(None, places), None):
        return found
    import certifi

    return certifi.where()


def _tls_context() -> ssl.SSLContext:
    path = trusted_authorities()
    try:
        if Path(path).is_dir():
            return ssl.create_default_context(capath=path)
        return ssl.create_default_context(cafile=path)
    except OSError as error:
        cause = f"The environment names it as the certificates to trust, but: {error.strerror}."
        raise InputError(cause, path) from None


class Target:
    def __init__(self, url: str, key_variable: str | None = None) -> None:
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            port = parts.port
        except ValueError:
            raise InputError(_NO_URL) from None
        if parts.username or parts.password:
            raise InputError(f"Give the API key in {API_KEY_VARIABLES[0]}, not in the URL.")
        plain = url.isascii() and url.isprintable() and " " not in url
        if parts.scheme not in ("http", "https") or not parts.hostname or not plain:
            raise InputError(_NO_URL)
        self.host = parts.hostname
        self.port = port or (443 if parts.scheme == "https" else 80)
        self.name = parts.netloc
        self.tls = _tls_context() if parts.scheme == "https" else None
        self.key = api_key(key_variable)
        self.headers = authorization(self.key)
        self._query = f"?{parts.query}" if parts.query else ""
        self._base = parts.path.rstrip("/")
        if route := next(filter(self._base.endswith, _ROUTES), None):
            self._base = self._base.removesuffix(route)
        elif not self._base.endswith("/v1"):
            self._base += "/v1"

    def resolve(self) -> tuple[socket.AddressFamily, tuple[object, ...]]:
        """Returns the address that answers, since a name such as localhost can have several."""
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except (socket.gaierror, UnicodeError) as error:
            raise EndpointError(f"Cannot find the host {self.host}: {error}") from None
        for family, *_, address in found if len(found) > 1 else ():
            with socket.socket(family) as trial:
                trial.settimeout(_TIMEOUT_S)
                if trial.connect_ex(address) == 0:
                    return family, address
        return found[0][0], found[0][4]

    def url(self, route: str) -> str:
        return f"{'https' if self.tls else 'http'}://{self.name}{self._base}{route}{self._query}"

    def post(self, route: str, body: bytes, *, keep_alive: bool) -> bytes:
        headers = {
            "Host": self.name,
            "Content-Type": "application/json",
            "Content-Length": len(body),
            "Accept-Encoding": "identity",
            "Connection": "keep-alive" if keep_alive else "close",
            **self.headers,
        }
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"POST {self._base}{route}{self._query} HTTP/1.1\r\n{lines}\r\n".encode() + body

    def context_length(self, model: str) -> int | None:
        return next((served.max_model_len for served in self.models() if served.id == model), None)

    def models(self) -> list[ServedModel]:
        """Returns the models that the server lists, or none if it has no such list."""
        connection = (
            http.client.HTTPSConnection(self.host, self.port, timeout=_TIMEOUT_S, context=self.tls)
            if self.tls
            else http.client.HTTPConnection(self.host, self.port, timeout=_TIMEOUT_S)
        )
        try:
            connection.request("GET", f"{self._base}/models{self._query}", headers=self.headers)
            with connection.getresponse() as response:
                status, body = response.status, response.read(1 << 24)
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            raise EndpointError(f"Cannot reach {self.name}: {error}") from None
        finally:
            connection.close()
        if status == 401:
            raise EndpointError(
                f"{self.name} wants a valid API key (HTTP 401). "
                f"Set {' or '.join(API_KEY_VARIABLES)}."
            )
        try:
            return msgspec.json.decode(body, type=_ModelList).data
        except ValueError:
            return []
