"""The PIN and phones on a real daemon. A phone connects to this computer's own network address."""

import json
import re
import zipfile
from contextlib import closing
from io import BytesIO

import httpx
import pytest

from edgeclf_runtime.kiosk.deployment.remote import RemoteKiosk
from edgeclf_runtime.kiosk.web.guard import PAGE_BY_PATH
from edgeclf_runtime.kiosk.web.network import list_private_addresses
from edgeclf_runtime.loading import read_model
from tests.support.kiosk import Daemon

PIN = "4821"
TOKEN = "correct-horse"
ANONYMOUS_ROUTES = {"GET /healthz", "GET /login", "POST /api/login", "POST /api/join"}
VOLUNTEER_ROUTES = {
    "GET /",
    "GET /api/screen",
    "POST /api/screen/undo",
    "GET /api/frame",
    "POST /api/frame",
    "POST /api/empty",
    "POST /api/items/{id}/label",
    "GET /api/items/{id}/picture",
    "GET /metrics",
    "GET /api/access",
    "POST /api/unlock",
    "POST /api/lock",
    "POST /api/pin/recover",
}


def open_client(url, **options):
    return closing(httpx.Client(base_url=url, trust_env=False, timeout=30, **options))


def send_to_every_route(client, document):
    """The response of each route and page, and of a route that does not exist yet."""
    routes = [f"{method.upper()} {path}" for path, methods in document["paths"].items() for method in methods]
    routes += [f"GET {path}" for path in PAGE_BY_PATH]
    routes += ["GET /api/new", "DELETE /api/screen", "GET /api/screen%0A", "GET /api/items/1/picture/more"]
    assert len(routes) > 50
    return {route: client.request(*re.sub(r"\{\w+\}", "0" * 32, route).split()) for route in routes}


def list_routes_past_pin(client, document):
    responses = send_to_every_route(client, document)
    return {
        route for route, response in responses.items() if b'"pin_required":true' not in response.content[:400]
    }


@pytest.fixture(scope="module")
def locked_daemon(tmp_path_factory, model):
    """`locked_daemon.http` holds the script token."""
    with Daemon(tmp_path_factory.mktemp("locked"), model, "--spot-checks", 0) as daemon:
        daemon.post("/api/pin", pin=PIN)
        daemon.token = (daemon.data / "kiosk.token.txt").read_text().strip()
        daemon.http.cookies.clear()
        daemon.http.headers["Authorization"] = f"Bearer {daemon.token}"
        yield daemon


@pytest.fixture
def volunteer(locked_daemon):
    with open_client(locked_daemon.url) as client:
        yield client


def test_only_the_sorting_routes_pass_the_pin(locked_daemon, volunteer):
    document = locked_daemon.get("/openapi.json")
    assert list_routes_past_pin(volunteer, document) == ANONYMOUS_ROUTES | VOLUNTEER_ROUTES
    assert volunteer.head("/api/backup").status_code == 403
    assert volunteer.get("/api/backup", headers={"Authorization": "Bearer mistyped"}).status_code == 403


def test_a_volunteer_labels_only_the_item_on_the_screen(locked_daemon, volunteer):
    earlier, latest = locked_daemon.submit_images("red", "green")
    assert volunteer.post(f"/api/items/{earlier['id']}/label", json={"label": "blue"}).status_code == 409
    assert volunteer.post(f"/api/items/{latest['id']}/label", json={"label": "blue"}).status_code == 200
    locked_daemon.post(f"/api/items/{earlier['id']}/label", label="blue")


def test_the_pin_unlocks_one_browser_until_it_locks(locked_daemon, volunteer):
    assert volunteer.post("/api/unlock", json={"pin": "0000"}).json() == {"error": "Wrong PIN."}
    volunteer.post("/api/unlock", json={"pin": PIN}).raise_for_status()
    assert volunteer.get("/api/settings").status_code == 200
    assert httpx.get(f"{locked_daemon.url}/api/settings", trust_env=False).status_code == 403
    assert volunteer.post("/api/pin/remove", json={}).json() == {"error": "Wrong PIN."}
    assert volunteer.post("/api/pin", json={"pin": "1111"}).json() == {"error": "Wrong PIN."}
    volunteer.post("/api/lock").raise_for_status()
    assert volunteer.get("/api/settings").status_code == 403


def test_a_script_deploys_with_the_token_file_and_a_backup_holds_no_secret(locked_daemon, model):
    result = RemoteKiosk(locked_daemon.url, locked_daemon.token).deploy_model(read_model(model), "same", True)
    assert result.model == locked_daemon.get("/api/model")["model"]
    pin_file = json.loads((locked_daemon.data / "kiosk.pin.json").read_text())
    assert pin_file["pin"]["iterations"] >= 600_000
    with zipfile.ZipFile(BytesIO(locked_daemon.http.get("/api/backup").content)) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert locked_daemon.token.encode() not in content
    assert pin_file["pin"]["pbkdf2_sha256"].encode() not in content


def test_the_token_cookie_is_a_volunteer_and_the_bearer_token_is_a_manager(tmp_path, model):
    with Daemon(tmp_path, model, "--token", TOKEN) as daemon, open_client(daemon.url) as browser:
        daemon.http.headers["Authorization"] = f"Bearer {TOKEN}"
        browser.get("/", params={"token": TOKEN})
        assert browser.get("/api/settings").status_code == 200
        recovery_code = daemon.post("/api/pin", pin=PIN)["recovery_code"]
        daemon.http.cookies.clear()
        document = daemon.get("/openapi.json")
        assert list_routes_past_pin(browser, document) == ANONYMOUS_ROUTES | VOLUNTEER_ROUTES
        assert browser.get("/setup", params={"token": TOKEN}, follow_redirects=True).status_code == 403

        recovery = {"recovery_code": recovery_code, "pin": "7777"}
        browser.post("/api/pin/recover", json=recovery).raise_for_status()
        assert browser.get("/api/settings").status_code == 200
        assert browser.post("/api/pin/recover", json=recovery).status_code == 403
        browser.post("/api/lock")
        (daemon.data / "kiosk.pin.json").unlink()
        assert browser.get("/api/settings").status_code == 200


def test_a_phone_joins_survives_a_restart_and_is_signed_out(tmp_path, model):
    addresses = list_private_addresses()
    if not addresses:
        pytest.skip("this computer has no private IPv4 address")
    with Daemon(tmp_path, model) as daemon:
        url = f"http://{addresses[0]}:{daemon.port}"
        with pytest.raises(httpx.ConnectError):
            httpx.get(url, trust_env=False)
        assert daemon.http.post("/api/phones/code").status_code == 409
        daemon.post("/api/network", enabled=True)
        with open_client(url) as phone:
            responses = send_to_every_route(phone, daemon.get("/openapi.json"))
            open_routes = {route for route, response in responses.items() if response.status_code != 401}
            assert open_routes == ANONYMOUS_ROUTES - {"GET /healthz"}
            assert phone.get("/api/screen", headers={"Host": "localhost"}).status_code == 401
            assert phone.post("/api/login", json={"token": ""}).status_code == 403

            pairing = daemon.post("/api/phones/code")
            assert pairing["addresses"][0]["url"] == url
            phone.post("/api/join", json={"code": pairing["code"], "name": "<b>Sam"}).raise_for_status()
            assert phone.post("/api/pin", json={"pin": PIN}).status_code == 403
            assert phone.post("/api/phones/code").status_code == 403
            cookies = phone.cookies

    with Daemon(tmp_path, model, port=daemon.port) as daemon, open_client(url, cookies=cookies) as phone:
        daemon.post("/api/pin", pin=PIN)
        assert phone.get("/api/screen").status_code == 200
        assert phone.get("/api/phones").json()["pin_required"]
        [entry] = daemon.get("/api/phones")["phones"]
        assert entry["name"] == "<b>Sam"
        daemon.http.delete(f"/api/phones/{entry['id']}").raise_for_status()
        assert phone.get("/api/screen").status_code == 401

        daemon.post("/api/network", enabled=False)
        with pytest.raises(httpx.TransportError):
            phone.get("/login")
        daemon.post("/api/network", enabled=True)
        assert phone.get("/login").is_success
        assert daemon.stop() == 0
