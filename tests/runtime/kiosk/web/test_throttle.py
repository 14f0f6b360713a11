import asyncio
import time

import httpx
import pytest
from starlette.responses import Response

from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.kiosk.web import throttle
from edgeclf_runtime.kiosk.web.access import AccessControl
from edgeclf_runtime.kiosk.web.guard import GuardMiddleware

TOKEN = "correct-horse"
INTERVAL_SECONDS = 0.02
WRONG_REQUESTS = {
    "bearer": {"headers": {"Authorization": "Bearer mistyped"}},
    "cookie": {"headers": {"Cookie": "edgeclf-00000000=mistyped"}},
    "link": {"params": {"token": "mistyped"}},
}
CORRECT_REQUEST = {"headers": {"Authorization": f"Bearer {TOKEN}"}}


@pytest.fixture
def send_request(tmp_path):
    app = GuardMiddleware(Response(), AccessControl(DataDirectory(tmp_path), "kiosk", TOKEN))

    async def send(options, peer=("127.0.0.1", 1)):
        transport = httpx.ASGITransport(app, client=peer)
        async with httpx.AsyncClient(transport=transport, trust_env=False) as client:
            return (await client.get("http://localhost/", **options)).status_code

    return send


@pytest.mark.parametrize("kind", WRONG_REQUESTS)
def test_wrong_tokens_are_slowed_and_logged_and_the_correct_one_still_works(
    send_request, kind, caplog, monkeypatch
):
    monkeypatch.setattr(throttle, "FAILURE_INTERVAL_SECONDS", INTERVAL_SECONDS)

    async def send_all():
        requests = [*[WRONG_REQUESTS[kind]] * 30, CORRECT_REQUEST]
        return await asyncio.gather(*map(send_request, requests))

    start_time = time.monotonic()
    *wrong_codes, correct_code = asyncio.run(send_all())
    assert time.monotonic() - start_time >= (30 - throttle.BURST_FAILURES) * INTERVAL_SECONDS
    assert (set(wrong_codes), correct_code) == ({401, 429}, 200)
    assert caplog.text.count("Wrong token from 127.0.0.1") == 2
    assert "mistyped" not in caplog.text


def test_a_full_queue_spares_other_addresses_and_signed_in_connections(send_request, monkeypatch):
    monkeypatch.setattr(throttle, "FAILURE_INTERVAL_SECONDS", 60)

    async def send_all():
        screen = "127.0.0.1", 2
        assert await send_request(CORRECT_REQUEST, screen) == 200
        request_count = throttle.BURST_FAILURES + throttle.MAX_QUEUED_CHECKS + 1
        tasks = [asyncio.create_task(send_request(WRONG_REQUESTS["bearer"])) for _ in range(request_count)]
        assert await tasks[-1] == 429
        assert await send_request(CORRECT_REQUEST, screen) == 200
        assert await send_request(CORRECT_REQUEST, ("127.0.0.2", 1)) == 200
        assert await send_request({}) == 401

    asyncio.run(send_all())
