"""Actions on the kiosk's sorting screen in Chromium."""


def submit_and_wait(page, daemon, colour):
    """Sort an image of `colour`, wait until the page takes taps for it, and return its id."""
    [event] = daemon.submit_images(colour)
    page.wait_for_selector(f"#answer[data-item='{event['id']}']")
    page.wait_for_selector("html:not([data-debouncing]) #classes [aria-disabled=false]")
    return event["id"]
