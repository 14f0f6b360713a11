import ssl
from contextlib import closing

import pytest

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.publishers import webhook
from edgeclf_runtime.kiosk.publishers.base import RefusedError, RejectedEventError
from edgeclf_runtime.kiosk.sources.tls import CertificateError, read_certificates
from tests.support.certificates import create_certificate
from tests.support.receiver import Receiver

EVENT = {"id": "1"}


def open_publisher(url, certificates=()):
    return closing(webhook.WebhookPublisher(webhook.parse_webhook_url(url, "--webhook"), certificates))


def test_the_timeout_covers_a_reply_that_trickles(monkeypatch):
    with Receiver() as receiver, open_publisher(receiver.url) as publisher:
        receiver.get_status = lambda _: None
        with monkeypatch.context() as patch, pytest.raises(TimeoutError):
            patch.setattr(webhook, "TIMEOUT_SECONDS", 0.3)
            publisher.send_event(EVENT)
        receiver.get_status = lambda _: 200
        publisher.send_event(EVENT)
        assert receiver.events == [EVENT]


@pytest.mark.parametrize("status", [301, 400, 401, 404, 422, 429, 500])
def test_only_a_status_about_the_content_rejects_an_event(status):
    with Receiver() as receiver, open_publisher(receiver.url) as publisher:
        receiver.get_status = lambda _: status
        with pytest.raises(RefusedError, match=str(status)) as caught:
            publisher.send_event(EVENT)
    assert isinstance(caught.value, RejectedEventError) == (status in (400, 422))


def test_https_needs_a_trusted_certificate(tmp_path):
    certificate = create_certificate(tmp_path, "receiver")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate.path, certificate.key_path)
    with Receiver(context) as receiver:
        with open_publisher(receiver.url) as publisher, pytest.raises(CertificateError):
            publisher.send_event(EVENT)
        with open_publisher(receiver.url, read_certificates(certificate.path)) as publisher:
            publisher.send_event(EVENT)
        assert receiver.events == [EVENT]


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1/hunter2",
        "ftp://127.0.0.1/hunter2",
        "http:///hunter2",
        "http://127.0.0.1:99999/hunter2",
        "http://user:12/hunter2@127.0.0.1",
        "http://user:hunter2#@127.0.0.1",
        "http://a b/hunter2",
        "http://a..b/hunter2",
    ],
)
def test_an_invalid_url_is_refused_and_not_repeated(url):
    with pytest.raises(InputError, match="--webhook takes") as caught:
        webhook.parse_webhook_url(url, "--webhook")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("flag", ["--webhook", "--live-webhook"])
def test_a_unit_holds_only_a_plain_url(cli, flag):
    assert (
        f"{flag} http://127.0.0.1:9/api/events" in cli("service", flag, "http://127.0.0.1:9/api/events").out
    )
    for url in ("http://a:hunter2@127.0.0.1", "http://127.0.0.1/hook/hunter2", "http://127.0.0.1/?hunter2"):
        result = cli("service", flag, url)
        assert "hunter2" not in result.out + result.err
        assert f"EDGECLF_{flag[2:].upper().replace('-', '_')}=" in result.err
    assert cli("service", flag, "ftp://127.0.0.1").code == 2
