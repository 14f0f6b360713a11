"""The sorting kiosk."""
