"""Class titles, which the pages display in place of class names."""

from collections import Counter
from collections.abc import Mapping

_DEFAULT_TITLES = {
    "baby-clothes": "Baby clothes",
    "bag": "Bags",
    "belt": "Belts",
    "book": "Books",
    "dress": "Dresses",
    "hat": "Hats",
    "hoodie": "Hoodies",
    "longsleeve": "Long-sleeved tops",
    "outwear": "Coats",
    "pants": "Trousers",
    "scarf": "Scarves",
    "shirt": "Shirts",
    "skirt": "Skirts",
    "t-shirt": "T-shirts",
    "tie": "Ties",
    "toy": "Toys",
}
"""The classes of `garments` and `general` whose names need more than a capital letter."""


def get_default_title(name: str) -> str:
    if name in _DEFAULT_TITLES:
        return _DEFAULT_TITLES[name]
    text = name.replace("_", " ").strip() or name
    is_lower_case = text.split()[0].islower()  # "iPhone" keeps its spelling.
    return text[0].title() + text[1:] if is_lower_case else text


def disambiguate_titles(title_by_name: Mapping[str, str], fixed_titles: Mapping[str, str]) -> dict[str, str]:
    """Replace each repeated title with its name, unless that name is in `fixed_titles`."""
    titles = {name: fixed_titles.get(name, title) for name, title in title_by_name.items()}
    counts = Counter(title.casefold() for title in titles.values())
    return {
        name: title if name in fixed_titles or counts[title.casefold()] == 1 else name
        for name, title in titles.items()
    }
