import pytest

from edgeclf_runtime.kiosk.web.app import ROUTE_MODULES
from tests.support.kiosk import Daemon

TOKEN = "correct-horse"


ROUTES = [
    (method, route.path)
    for module in ROUTE_MODULES
    for route in module.router.routes
    if route.include_in_schema
    for method in route.methods
]


@pytest.fixture(scope="module")
def token_daemon(tmp_path_factory, model):
    with Daemon(tmp_path_factory.mktemp("locked"), model, environment={"EDGECLF_TOKEN": TOKEN}) as daemon:
        yield daemon


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"},
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.rebound.example"},
    ],
)
def test_another_site_can_reach_no_route(daemon, headers):
    assert {daemon.http.request(method, path, headers=headers).status_code for method, path in ROUTES} == {
        403
    }


def test_a_link_may_open_the_page_but_no_site_may_frame_it(daemon):
    link = daemon.http.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    assert link.status_code == 200 and "frame-ancestors 'none'" in link.headers["content-security-policy"]


def test_with_a_token_every_route_but_health_needs_it(token_daemon):
    public_paths = {
        path for method, path in ROUTES if token_daemon.http.request(method, path).status_code != 401
    }
    assert public_paths == {"/healthz", "/api/login", "/api/join"}
    assert token_daemon.http.get("/api/items", headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert token_daemon.http.get("/api/items", headers={"Authorization": f"Bearer {TOKEN}"}).json() == []


def test_a_browser_trades_the_token_for_a_cookie(token_daemon):
    assert token_daemon.http.get("/", headers={"Accept": "text/html"}).headers["location"] == "/login"
    assert token_daemon.http.post("/api/login", json={"token": "wrong"}).status_code == 403
    response = token_daemon.http.get("/", params={"token": TOKEN})
    assert (
        response.headers["location"] == "/" and TOKEN not in response.headers["set-cookie"] + token_daemon.log
    )
    assert token_daemon.get("/api/items") == []
    token_daemon.http.cookies.clear()
