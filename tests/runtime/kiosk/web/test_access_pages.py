"""The PIN, phones and daily backup cards in Chromium."""

import pytest

from edgeclf_runtime.kiosk.web.network import list_private_addresses
from tests.support.browser import (
    assert_accessible,
    assert_no_horizontal_overflow,
    click_after_debounce,
    open_page,
    open_touch_page,
)

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=20_000)
UNLOCK_TITLE = "Manager\u2019s PIN"


@pytest.fixture(autouse=True)
def remove_pin(daemon):
    yield
    (daemon.data / "kiosk.pin.json").unlink(missing_ok=True)


def get_dialog(page, title):
    return page.get_by_role("dialog", name=title, exact=True)


def press_button(parent, name):
    click_after_debounce(parent.get_by_role("button", name=name, exact=True))


def tap_digits(page, title, digits):
    for digit in digits:
        get_dialog(page, title).get_by_role("button", name=digit, exact=True).tap()
    press_button(get_dialog(page, title), "OK")


def type_digits(page, title, digits):
    expect(get_dialog(page, title).get_by_role("textbox")).to_be_focused()
    page.keyboard.type(f"{digits}\n")


def check_dialog(page, title):
    dialog = get_dialog(page, title)
    expect(dialog).to_be_visible()
    assert dialog.evaluate("node => node.scrollHeight <= node.clientHeight")
    assert_no_horizontal_overflow(page)
    assert_accessible(page)


def read_recovery_code(page):
    dialog = get_dialog(page, "Write down the recovery code")
    code = dialog.locator(".code").inner_text().replace(" ", "")
    press_button(dialog, "I have written it down")
    return code


def test_the_pin_is_set_locked_and_recovered_by_touch(daemon, browser):
    with open_touch_page(browser, 800, 480) as page:
        page.goto(f"{daemon.url}/setup")
        press_button(page, "Set a PIN")
        tap_digits(page, "New PIN", "1122")
        tap_digits(page, "New PIN again", "1123")
        expect(page.get_by_text("not the same PIN")).to_be_visible()
        tap_digits(page, "New PIN again", "1122")
        recovery_code = read_recovery_code(page)
        press_button(page, "Lock")
        page.wait_for_url(f"{daemon.url}/")

        page.goto(f"{daemon.url}/review")
        tap_digits(page, UNLOCK_TITLE, "9999")
        expect(page.get_by_text("Wrong PIN.")).to_be_visible()
        check_dialog(page, UNLOCK_TITLE)
        press_button(page, "Forgot the PIN")
        tap_digits(page, "Recovery code", recovery_code)
        tap_digits(page, "New PIN", "3344")
        tap_digits(page, "New PIN again", "3344")
        assert read_recovery_code(page) != recovery_code
        expect(page.get_by_role("heading", name="Review", level=1)).to_be_visible()


def test_a_locked_page_repeats_its_request_and_the_pin_changes_by_keyboard(daemon, browser):
    daemon.post("/api/pin", pin="1122")
    with open_page(browser, 320, 568) as page:
        page.goto(f"{daemon.url}/setup")
        check_dialog(page, UNLOCK_TITLE)
        type_digits(page, UNLOCK_TITLE, "1122")
        expect(page.locator("#lock")).to_be_visible()
        assert page.locator("#lock").bounding_box()["y"] == page.locator("nav").bounding_box()["y"]
        press_button(page, "Change the PIN")
        type_digits(page, "Current PIN", "1122")
        type_digits(page, "New PIN", "556677")
        type_digits(page, "New PIN again", "556677")
        read_recovery_code(page)

        page.evaluate("""async () => {
            const {requestJson} = await import("/static/common.js");
            await requestJson("/api/lock", {});
            window.pendingRequest = requestJson("/api/settings", {pictures_mb: 77}, {method: "PATCH"});
        }""")
        expect(page.locator("#pin")).to_be_hidden()
        type_digits(page, UNLOCK_TITLE, "556677")
        assert page.evaluate("pendingRequest")["pictures_mb"] == 77
        press_button(page, "Remove the PIN")
        type_digits(page, "Current PIN", "556677")
        expect(page.get_by_text("No PIN is set")).to_be_visible()


def test_a_phone_joins_by_the_code_and_is_signed_out(daemon, browser):
    if not list_private_addresses():
        pytest.skip("this computer has no private IPv4 address")
    with open_touch_page(browser, 800, 480) as page, open_touch_page(browser) as phone:
        page.goto(f"{daemon.url}/setup")
        page.get_by_label("Let phones on this network join").tap()
        press_button(page, "Add a phone")
        check_dialog(page, "Add a phone")
        url = get_dialog(page, "Add a phone").locator("b").inner_text()
        code = get_dialog(page, "Add a phone").locator(".code").inner_text().replace(" ", "")
        phone.goto(f"{url}/login#{code}")
        assert_accessible(phone)
        assert_no_horizontal_overflow(phone)
        phone.get_by_label("Name for this phone").fill("<b>Sam")
        press_button(phone, "Join")
        phone.wait_for_url(f"{url}/")
        expect(page.get_by_text("<b>Sam has joined.")).to_be_visible()
        press_button(page, "Sign out <b>Sam")
        press_button(get_dialog(page, "Sign out"), "Sign out")
        phone.wait_for_url(f"{url}/login")


def test_the_daily_backup_is_chosen_and_its_failure_is_shown(daemon, browser, tmp_path):
    stick = tmp_path / "My <stick>"
    stick.mkdir()
    with open_touch_page(browser) as page:
        page.goto(f"{daemon.url}/setup")
        press_button(page, "Choose a drive or folder")
        page.get_by_label("Folder", exact=True).fill(str(stick / "missing"))
        press_button(page, "Use this folder")
        expect(page.get_by_text("There is no folder")).to_be_visible()
        press_button(page, "This computer")
        expect(page.get_by_role("button", name="↑ Up")).to_be_visible()
        check_dialog(page, "Where should backups go?")
        page.get_by_label("Folder", exact=True).fill(str(stick))
        press_button(page, "Use this folder")
        expect(page.get_by_text("The last backup worked on")).to_be_visible(timeout=30_000)
        [path] = stick.glob("edgeclf-backups-*/daily-backup-*.zip")
        daemon.http.post("/api/restore", content=path.read_bytes()).raise_for_status()

        stick.rename(tmp_path / "removed")
        press_button(page, "Back up now")
        expect(page.get_by_text("Plug its drive in")).to_be_visible(timeout=30_000)
        assert not stick.exists()
        assert_no_horizontal_overflow(page)
