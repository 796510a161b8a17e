"""Asks an image's registry which digest a tag stands for today."""

import base64
import json
import netrc
import os
import re
from contextlib import suppress
from pathlib import Path

from servemake.cluster.containers.images import is_file_image, registry_name, source_of
from servemake.cluster.programs import run_program
from servemake.errors import InputError, LaunchError
from servemake.recipes.schema.site import Site

_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_HUB, _HUB_API, _HUB_LOGIN = "docker.io", "registry-1.docker.io", "https://index.docker.io/v1/"
TIMEOUT_S = 15


def followed(image: str, site: Site) -> str:
    """Pins a tag, so that a tag which has moved is another deployment and is fetched again."""
    image = site.containers.get(image, image)
    if is_file_image(image) or "@sha256:" in image or not set(image) & set(":/#"):
        return image
    # An image that was built on this machine has no registry. Its daemon tells when it changes.
    if site.runtime in ("docker", "podman", None) and _is_local_only(image, site):
        return image
    return _pinned(image)


def _pinned(image: str) -> str:
    """Returns the image with the digest that its tag has now."""
    import requests

    registry, _, path = source_of(image, "docker").partition("/")
    repository, _, tag = path.partition(":")
    if registry == _HUB and "/" not in repository:
        repository = f"library/{repository}"
    host = _HUB_API if registry == _HUB else registry
    scheme = "http" if re.match(r"(localhost|127\.[\d.]+)(:|$)", host) else "https"
    url = f"{scheme}://{host}/v2/{repository}/manifests/{tag or 'latest'}"
    headers, login = {"Accept": ", ".join(_MANIFEST_TYPES)}, _login(registry, host)
    try:
        reply = requests.head(url, headers=headers, timeout=TIMEOUT_S)
        challenge = reply.headers.get("WWW-Authenticate", "")
        if reply.status_code == 401 and challenge.lower().startswith("bearer"):
            asked = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
            scope = {"service": asked.get("service"), "scope": f"repository:{repository}:pull"}
            grant = requests.get(asked["realm"], scope, auth=login, timeout=TIMEOUT_S).json()
            headers["Authorization"] = f"Bearer {grant.get('token') or grant['access_token']}"
            reply = requests.head(url, headers=headers, timeout=TIMEOUT_S)
        elif reply.status_code == 401:
            reply = requests.head(url, headers=headers, auth=login, timeout=TIMEOUT_S)
        reply.raise_for_status()
        return f"{registry_name(image)}@{reply.headers['Docker-Content-Digest']}"
    except (requests.RequestException, KeyError) as error:
        is_http = isinstance(error, requests.HTTPError)
        why = f"HTTP {reply.status_code}" if is_http else type(error).__name__
        cause = f"{host} did not tell which image {image} is now ({why})."
        raise InputError(f"{cause} Check the name and your login, or add @sha256.") from None


def _login(registry: str, host: str) -> tuple[str, str] | None:
    """Takes the credentials that docker or enroot has stored."""
    docker = Path(os.environ.get("DOCKER_CONFIG", "~/.docker")).expanduser() / "config.json"
    with suppress(OSError, ValueError, KeyError):
        entry = json.loads(docker.read_text())["auths"][_HUB_LOGIN if registry == _HUB else host]
        user, _, password = base64.b64decode(entry["auth"]).decode().partition(":")
        return user, password
    enroot = Path(os.environ.get("ENROOT_CONFIG_PATH", "~/.config/enroot")).expanduser()
    with suppress(OSError, netrc.NetrcParseError):
        machine = "auth.docker.io" if registry == _HUB else host
        if found := netrc.netrc(str(enroot / ".credentials")).authenticators(machine):
            return found[0], os.path.expandvars(found[2])
    return None


def _is_local_only(image: str, site: Site) -> bool:
    command = [
        site.runtime or "docker",
        "image",
        "inspect",
        "--format={{json .RepoDigests}}",
        image,
    ]
    with suppress(LaunchError):
        return run_program(command, timeout_s=10).strip() == "[]" or image.startswith("localhost/")
    return False
