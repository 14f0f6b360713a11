"""Titles, keys and colours through changes of the classes and the bins."""

import itertools
import json
import tomllib
from importlib.resources import files

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.settings.colours import find_similar_colour, generate_colours, select_text_colour
from edgeclf_runtime.kiosk.settings.editing import BinEdit, edit_bins, edit_classes
from edgeclf_runtime.kiosk.settings.layout import Layout
from edgeclf_runtime.kiosk.settings.schema import Settings
from edgeclf_runtime.kiosk.storage.class_registry import ClassRegistry

LABELS = ("dress", "hat", "outwear", "pants", "shoes")


class SetupFixture:
    """Passes the settings through JSON at each step, as a restart does."""

    def __init__(self, labels=LABELS, **values):
        self.labels = labels
        self.values = values
        self.registry = ClassRegistry()
        self.apply_changes({})

    def apply_changes(self, changes):
        self.values = json.loads(json.dumps(self.values | changes))
        self.layout = Layout(Settings.parse(self.values), self.registry, self.labels)
        self.values["assignments"] = self.layout.assignments.model_dump(mode="json")

    def change_registry(self, method, *arguments):
        labels = () if method in ("separate_class", "set_hidden") else (self.labels,)
        self.registry = getattr(self.registry, method)(*arguments, *labels)
        self.apply_changes({})

    def save_bins(self, new_bins=(), **changes_by_name):
        edits = [
            {"id": bin_.id, "title": bin_.title, "colour": bin_.colour, "classes": bin_.classes}
            | changes_by_name.get(bin_.name, {})
            for bin_ in self.layout.bins
            if changes_by_name.get(bin_.name, {}) is not None
        ]
        self.apply_changes(edit_bins(self.layout, [BinEdit(**edit) for edit in (*edits, *new_bins)]))

    def get_appearance(self):
        return {
            name: (entry.key, entry.bin and entry.bin.colour) for name, entry in self.layout.classes.items()
        }


def assert_distinct(colours):
    assert [
        colour for index, colour in enumerate(colours) if find_similar_colour(colour, colours[:index])
    ] == []


def compute_luminance(colour):
    channels = [value / 255 for value in bytes.fromhex(colour[1:])]
    linear = [value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4 for value in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def test_sixty_generated_colours_are_distinct_and_have_readable_text():
    colours = generate_colours(60, [])
    assert_distinct(colours)
    for colour in [*colours, "#757575", "#767676"]:
        darker, lighter = sorted(map(compute_luminance, (colour, select_text_colour(colour))))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5


def test_default_titles_suit_a_shop_and_stay_distinct():
    text = files("edgeclf_runtime.zero_shot").joinpath("data/shop-classes.toml").read_text()
    layout = SetupFixture(tuple(tomllib.loads(text)["classes"])).layout
    assert layout.classes["outwear"].title == layout.classes["outwear"].bin.title == "Coats"
    assert all(entry.title[0].isupper() for entry in layout.classes.values())
    layout = SetupFixture(("ankle_boot", "iPhone", "pants", "trousers", "_")).layout
    assert {entry.title for entry in layout.classes.values()} == {
        "Ankle boot",
        "iPhone",
        "pants",
        "trousers",
        "_",
    }


CHANGES = st.tuples(
    st.sampled_from(["add", "rename", "merge", "separate", "save", "rename_bin"]),
    st.integers(0, 20),
    st.integers(0, 20),
)


@given(st.booleans(), st.lists(CHANGES, max_size=12))
def test_a_class_keeps_its_key_and_a_bin_its_colour_through_any_changes(has_bins, changes):
    setup = SetupFixture(
        bins={"A": ["dress", "hat"], "B": ["outwear"], "C": ["pants", "shoes"]} if has_bins else {}
    )
    colour_by_id = {}
    for step, (change, first, second) in enumerate(changes):
        colour_by_id |= {bin_.id: bin_.colour for bin_ in setup.layout.bins}
        names = list(setup.layout.classes)
        name, other = names[first % len(names)], names[second % len(names)]
        merged = [entry.name for entry in setup.registry.entries.values() if entry.merged]
        if change == "add":
            setup.change_registry("add_class", f"a{step}")
        elif change == "rename":
            setup.change_registry("rename_class", name, f"a{step}")
        elif change == "merge" and name != other and setup.layout.classes[other].bin:
            setup.change_registry("merge_class", name, other)
        elif change == "separate" and merged:
            setup.change_registry("separate_class", merged[first % len(merged)])
        elif change == "save":
            setup.save_bins()
        elif change == "rename_bin":
            setup.save_bins(
                **{setup.layout.bins[first % len(setup.layout.bins)].name: {"title": f"Bin {step}"}}
            )
        layout = setup.layout
        assert all(colour_by_id.get(bin_.id, bin_.colour) == bin_.colour for bin_ in layout.bins)
        assert_distinct([bin_.colour for bin_ in layout.bins])
        for key, label in zip("12345", LABELS, strict=True):
            if entry := layout.classes.get(setup.registry.resolve_renames(label)):
                assert entry.key == key and entry.bin is not None


def test_a_default_bin_follows_its_class():
    setup = SetupFixture()
    appearance = setup.get_appearance()
    stored_counts = {"shoes": 3, "footwear": 1, "hat": 2, "ask": 1}
    setup.change_registry("add_class", "bag")
    setup.change_registry("rename_class", "shoes", "footwear")
    assert setup.get_appearance()["footwear"] == appearance["shoes"]
    assert setup.layout.count_by_bin(stored_counts) == {"footwear": 4, "hat": 2, "ask": 1}
    setup.change_registry("merge_class", "hat", "footwear")
    assert setup.layout.count_by_bin(stored_counts) == {"footwear": 6, "ask": 1}
    setup.change_registry("add_class", "belt")
    setup.change_registry("separate_class", "hat")
    assert setup.get_appearance()["hat"] == appearance["hat"]
    assert setup.layout.count_by_bin(stored_counts)["hat"] == 2


def test_bins_from_a_config_file_keep_their_colours_and_counts_when_it_is_edited():
    setup = SetupFixture(bins={"Legs": ["pants"], "Head": ["hat"]})
    appearance = setup.get_appearance()
    setup.apply_changes({"bins": {"Feet": ["shoes"], "Headwear": ["hat"], "Legs": ["pants", "dress"]}})
    assert [setup.get_appearance()[name] for name in ("hat", "pants")] == [
        appearance["hat"],
        appearance["pants"],
    ]
    assert setup.layout.count_by_bin({"Head": 1, "Headwear": 1}) == {"Headwear": 2}


def test_stored_colours_that_collide_are_made_distinct():
    colours = ("#1d6fd1", "#1d6fd1", "#1e6fd0", "gold")
    bins = {
        f"Bin {index}": {"classes": [LABELS[index]], "colour": colour} for index, colour in enumerate(colours)
    }
    setup = SetupFixture(bins={"First": ["shoes"]} | bins)
    appearance = setup.get_appearance()
    assert appearance["dress"][1] == "#1d6fd1"
    assert_distinct([bin_.colour for bin_ in setup.layout.bins])
    setup.apply_changes({})
    assert setup.get_appearance() == appearance


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"colour": "#ffd240"}, 'too close to that of "Not sure"'),
        ({"colour": "#1d6fd2"}, 'too close to that of "Dresses"'),
        ({"title": "coats"}, "two bins are named"),
        ({"title": "Ask"}, "cannot name a bin"),
        ({"id": 1}, "unknown or repeated"),
    ],
)
def test_an_ambiguous_bin_is_refused(edit, message):
    with pytest.raises(InputError, match=message):
        SetupFixture().save_bins(hat=edit)


def test_recolouring_keeps_default_bins_and_renaming_keeps_the_other_names():
    setup = SetupFixture()
    setup.save_bins(hat={"colour": "black"})
    assert setup.values["bins"] == {} and setup.get_appearance()["hat"] == ("2", "#000000")
    setup.save_bins(hat={"title": "Headwear", "colour": "navy", "classes": ["hat", "dress"]}, dress=None)
    assert list(setup.values["bins"]) == ["Headwear", "outwear", "pants", "shoes"]
    assert [setup.layout.get_bin_title(name) for name in ("hat", "outwear", "dress")] == [
        "Headwear",
        "Coats",
        "Dresses",
    ]


@pytest.mark.parametrize(
    ("change", "inverse"),
    [
        (("merge_class", "hat", "shoes"), ("separate_class", "hat")),
        (("set_hidden", "hat", True), ("set_hidden", "hat", False)),
    ],
)
def test_saving_bins_keeps_the_bin_of_a_class_that_is_not_listed(change, inverse):
    setup = SetupFixture(bins={"Head": ["hat"], "Feet": ["shoes"]})
    setup.change_registry(*change)
    setup.save_bins(Head={"title": "Top shelf"})
    assert setup.layout.classes["shoes"].bin.name == "Feet" and "hat" not in setup.layout.classes
    setup.change_registry(*inverse)
    assert setup.layout.classes["hat"].bin.name == "Top shelf"


def test_saving_bins_keeps_a_merged_class_in_its_rule():
    setup = SetupFixture(bins={"Small": {"classes": ["hat"], "attributes": {"age": "child"}}})
    setup.change_registry("merge_class", "hat", "shoes")
    setup.save_bins(Small={"attributes": {"age": "child"}, "classes": ["shoes", "dress"]})
    setup.change_registry("separate_class", "hat")
    assert setup.layout.bins[0].classes == ("hat", "dress")


def test_a_title_and_a_key_survive_a_rename_and_its_undo():
    setup = SetupFixture()
    setup.change_registry("rename_class", "shoes", "footwear")
    setup.apply_changes(edit_classes(setup.layout, {"footwear": "Boots"}, {"footwear": "1", "hat": None}))
    setup.registry = ClassRegistry()
    setup.apply_changes({})
    keys = {entry.title: entry.key for entry in setup.layout.classes.values()}
    assert keys == {"Boots": "1", "Coats": "3", "Trousers": "4", "Dresses": "5", "Hats": None}
    with pytest.raises(InputError, match="two classes would have the title"):
        edit_classes(setup.layout, {"hat": "boots"}, {})
    setup.apply_changes(edit_classes(setup.layout, {"shoes": " "}, {}))
    assert setup.layout.get_class_title("shoes") == "Shoes"


def test_two_classes_can_swap_keys_in_either_order():
    for names in itertools.permutations(("dress", "hat")):
        setup = SetupFixture()
        setup.apply_changes(
            edit_classes(setup.layout, {}, {name: {"dress": "2", "hat": "1"}[name] for name in names})
        )
        assert list(setup.layout.classes)[:2] == ["hat", "dress"]
