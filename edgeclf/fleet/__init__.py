"""Commands on several kiosks."""
