"""Which kiosks open the guide, and the classes that it ticks."""

import pytest

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.services.class_selection import merge_equivalent_classes, select_classes
from edgeclf_runtime.kiosk.services.guide import GuideService, GuideStep
from edgeclf_runtime.kiosk.settings.schema import SavedSettings
from edgeclf_runtime.kiosk.storage.class_registry import ClassRegistry
from tests.support.kiosk import make_sure_prediction, open_store


def read_step(store, settings=None, has_source_option=False):
    return GuideService(store, settings or SavedSettings(), has_source_option=has_source_option).step


def test_only_a_new_kiosk_with_no_source_opens_the_guide(tmp_path):
    with open_store(tmp_path) as store:
        assert read_step(store) == GuideStep.CAMERA
        assert read_step(store, has_source_option=True) is None
        assert read_step(store, SavedSettings(config={"crop": False})) is None
        assert read_step(store, SavedSettings(page={"rotation": 90})) is None
        store.add_item(make_sure_prediction("red"), 0, None, None, None)
        assert read_step(store) is None


def test_a_started_guide_resumes_until_it_is_finished(tmp_path):
    with open_store(tmp_path) as store:
        guide = GuideService(store, SavedSettings(), has_source_option=False)
        guide.save_step(GuideStep.BINS)
        assert read_step(store, SavedSettings(page={"rotation": 90})) == GuideStep.BINS
        guide.save_step(None)
        guide.save_step(GuideStep.CAMERA)
        assert read_step(store) is None
        store.directory.guide.write_text("{")
        assert read_step(store) is None


def test_a_requested_models_classes_can_be_selected_before_it_is_deployed():
    registry = select_classes(ClassRegistry(), {"bag": True, "toy": False}, ("hat",), ("hat", "bag", "toy"))
    assert registry.list_classes(("hat",)) == registry.list_classes(("hat", "bag", "toy")) == ["bag", "hat"]
    with pytest.raises(InputError, match="at least one"):
        select_classes(registry, {"bag": False, "hat": False}, ("hat",), ())
    with pytest.raises(InputError, match='no class "belt"'):
        select_classes(registry, {"belt": True}, ("hat",), ())


def test_a_new_models_class_joins_the_shops_equivalent():
    registry = ClassRegistry().include_classes(["Bags", "Socks", "Hats"])
    labels = ("bag", "socks", "hat", "toy")
    merged = merge_equivalent_classes(registry, ("hat",), labels)
    assert [merged.resolve(label) for label in labels] == ["Bags", "Socks", "hat", "toy"]
