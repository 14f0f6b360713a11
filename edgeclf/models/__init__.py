"""Network architectures and the recipes that describe them."""
