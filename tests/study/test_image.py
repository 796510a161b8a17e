"""`image=REF` runs the selected recipes on another image, and follows a tag that has moved."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from servemake.dispatch.records import record_recipe
from servemake.errors import InputError
from servemake.study.inventory import launched_variants
from servemake.study.selection import select
from servemake.study.study import open_study

LOGIN = base64.b64encode(b"ann:pass").decode()


class Registry(BaseHTTPRequestHandler):
    """Hands out tokens as Docker Hub and NGC do."""

    def do_HEAD(self):
        if self.headers["Authorization"] != "Bearer granted":
            realm = f"http://127.0.0.1:{self.server.server_port}/token"
            self.answer(401, {"WWW-Authenticate": f'Bearer realm="{realm}",service="registry"'})
        elif self.path == "/v2/team/vllm/manifests/nightly":
            self.answer(200, {"Docker-Content-Digest": self.server.digest})
        else:
            self.answer(404, {})

    def do_GET(self):
        is_known = self.headers["Authorization"] == f"Basic {LOGIN}"
        self.answer(200, {})
        self.wfile.write(json.dumps({"token": "granted" if is_known else "anonymous"}).encode())

    def answer(self, status, headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()


@pytest.fixture
def registry(study, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), Registry)
    server.digest, server.host = "sha256:" + "1" * 64, f"127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    study.write("docker/config.json", json.dumps({"auths": {server.host: {"auth": LOGIN}}}))
    monkeypatch.setenv("DOCKER_CONFIG", str(study.root / "docker"))
    monkeypatch.chdir(study.root)
    study.site(runtime="pyxis")
    study.recipe(model={"container": "old:1"}, roles={"decode": {"container": "older:1"}})
    yield server
    server.shutdown()


def variant_on(image):
    study = open_study({"image": image} if image else {})
    return study, select(study.settings, study.catalog).variants[0]


def test_a_tag_that_has_moved_is_another_deployment(registry):
    image = f"{registry.host}/team/vllm:nightly"
    first = variant_on(image)[1].deployment
    images = {value for name, value in first.settings.items() if name.endswith(" image")}
    assert images == {f"{image}@{registry.digest}"}
    assert variant_on(image)[1].deployment.key == first.key
    registry.digest = "sha256:" + "2" * 64
    assert variant_on(image)[1].deployment.key != first.key


def test_a_later_call_without_the_setting_shows_the_recipe_on_that_image(registry):
    study, tonight = variant_on(f"{registry.host}/team/vllm:nightly")
    record_recipe(study, tonight)
    later, own = variant_on(None)
    (shown,) = launched_variants(later.catalog, later.snapshot()).values()
    assert shown.deployment.key == tonight.deployment.key != own.deployment.key


def test_a_tag_that_cannot_be_followed_is_refused(registry):
    with pytest.raises(InputError, match="HTTP 404"):
        variant_on(f"{registry.host}/team/vllm:nihgtly")
