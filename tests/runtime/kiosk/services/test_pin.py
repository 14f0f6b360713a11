import json
from types import SimpleNamespace

import pytest

from edgeclf_runtime.errors import EdgeclfError, InputError
from edgeclf_runtime.kiosk.services import phones, pin
from edgeclf_runtime.kiosk.services.phones import PhoneService
from edgeclf_runtime.kiosk.services.pin import GuessLimitError, GuessOrigin, PinService, WrongSecretError
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.kiosk.web.sessions import IDLE_TIMEOUT_SECONDS, ManagerSessions

PIN = "90817263"
LOCAL = GuessOrigin.LOCAL


@pytest.fixture
def clock():
    return SimpleNamespace(seconds=1e9)


@pytest.fixture
def directory(tmp_path):
    return DataDirectory(tmp_path)


@pytest.fixture
def start_service(directory, clock, monkeypatch):
    monkeypatch.setattr(pin, "_PBKDF2_ITERATIONS", 10)
    return lambda: PinService(directory, lambda: clock.seconds)


def submit_wrong_pins(service, count, origin=LOCAL):
    for _ in range(count):
        with pytest.raises(WrongSecretError):
            service.verify_pin("0000", origin)


def get_wait_seconds(service):
    with pytest.raises(GuessLimitError) as caught:
        service.verify_pin(PIN, LOCAL)
    return caught.value.wait_seconds


def test_the_file_holds_only_salted_hashes(start_service, directory):
    digests = set()
    for _ in range(2):
        recovery_code = start_service().set_pin(PIN)
        text = directory.pin.read_text()
        assert PIN not in text and recovery_code not in text
        digests.add(json.loads(text)["pin"]["pbkdf2_sha256"])
    assert len(digests) == 2


@pytest.mark.parametrize("text", ["", "123", "1" * 13, "12a4", "1234\n", "١٢٣٤"])
def test_an_invalid_pin_is_refused(start_service, text):
    with pytest.raises(InputError, match="4 to 12 digits"):
        start_service().set_pin(text)
    assert not start_service().is_set


def test_the_delay_doubles_across_restarts_and_a_correct_pin_resets_it(start_service, clock):
    start_service().set_pin(PIN)
    submit_wrong_pins(start_service(), 5)
    for expected_seconds in (30, 60, 120, 240, 480, 960, 1920, 3600, 3600):
        assert get_wait_seconds(start_service()) == expected_seconds
        clock.seconds += expected_seconds
        submit_wrong_pins(start_service(), 1)
    clock.seconds += 3600
    start_service().verify_pin(PIN, LOCAL)
    submit_wrong_pins(start_service(), 5)


def test_a_clock_that_goes_back_does_not_extend_the_delay(start_service, clock):
    service = start_service()
    service.set_pin(PIN)
    submit_wrong_pins(service, 5)
    clock.seconds -= 10**6
    assert get_wait_seconds(service) == 30
    clock.seconds += 30
    service.verify_pin(PIN, LOCAL)


def test_the_network_and_the_recovery_code_have_their_own_limits(start_service):
    service = start_service()
    recovery_code = service.set_pin(PIN)
    submit_wrong_pins(service, 5, GuessOrigin.NETWORK)
    service.verify_pin(PIN, LOCAL)
    submit_wrong_pins(service, 5)
    service.verify_recovery_code(recovery_code, LOCAL)
    with pytest.raises(GuessLimitError):
        service.verify_pin(PIN, GuessOrigin.NETWORK)


def test_a_full_disk_keeps_the_limit_and_still_unlocks(start_service, clock, monkeypatch):
    def fail_write(*_):
        raise EdgeclfError("No space left on device")

    service = start_service()
    service.set_pin(PIN)
    monkeypatch.setattr(pin, "write_json", fail_write)
    submit_wrong_pins(service, 5)
    clock.seconds += get_wait_seconds(service)
    service.verify_pin(PIN, LOCAL)


@pytest.mark.parametrize("content", [b"", b"{}", b'{"format_version": 1}', b"\xff\x00"])
def test_a_damaged_file_stays_locked_until_it_is_removed(start_service, directory, content):
    service = start_service()
    service.set_pin(PIN)
    service.verify_pin(PIN, LOCAL)
    directory.pin.write_bytes(content)
    assert service.is_set
    with pytest.raises(EdgeclfError, match="remove it"):
        service.verify_pin(PIN, LOCAL)
    directory.pin.unlink()
    assert not service.is_set


def test_only_activity_extends_a_session(clock):
    sessions = ManagerSessions(lambda: clock.seconds)
    idle_id = sessions.open_session()
    active_id = sessions.open_session()
    clock.seconds += IDLE_TIMEOUT_SECONDS - 1
    assert sessions.is_open(idle_id)
    sessions.record_activity(active_id)
    clock.seconds += 1
    sessions.record_activity(idle_id)
    assert (sessions.is_open(idle_id), sessions.is_open(active_id)) == (False, True)


@pytest.mark.parametrize("cause", ["used", "expired", "guessed", "cancelled"])
def test_a_pairing_code_stops_working(directory, clock, cause):
    service = PhoneService(directory, lambda: clock.seconds)
    code = service.create_code()
    if cause == "used":
        secret = service.add_phone(code, "First")
        assert secret not in directory.phones.read_text()
        assert PhoneService(directory).find_phone(secret)["name"] == "First"
    elif cause == "expired":
        clock.seconds += phones.CODE_LIFETIME_SECONDS
    elif cause == "cancelled":
        service.cancel_code()
    else:
        for _ in range(phones.MAX_CODE_GUESSES):
            assert service.get_code() == code
            with pytest.raises(WrongSecretError):
                service.add_phone("wröng", "Second")
    with pytest.raises(WrongSecretError):
        service.add_phone(code, "Second")


def test_a_damaged_phones_file_turns_network_access_off(directory):
    PhoneService(directory).set_network_access(True)
    assert PhoneService(directory).has_network_access
    directory.phones.write_bytes(directory.phones.read_bytes()[:-5])
    assert not PhoneService(directory).has_network_access
