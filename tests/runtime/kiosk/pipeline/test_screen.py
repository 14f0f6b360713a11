import math
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from edgeclf_runtime.kiosk.detection.events import TableState
from edgeclf_runtime.kiosk.pipeline.screen import DisplayedItem, Screen, ScreenMode, ScreenState
from edgeclf_runtime.kiosk.pipeline.table import Table
from edgeclf_runtime.kiosk.sources.base import SourceStatus
from edgeclf_runtime.kiosk.storage.records import Item, LabelState
from tests.support.kiosk import make_sure_prediction

DISPLAYED_ITEM = DisplayedItem(
    Item("id", "", "", 0, make_sure_prediction("hat"), "train", 0.2, 0, LabelState("hat")), ()
)


@pytest.fixture
def screen():
    screen = Screen()
    screen.show_item(DISPLAYED_ITEM, 0)
    screen.observe_table(TableState.OCCUPIED, 0)
    return screen


def test_a_prediction_stays_while_its_garment_does(screen):
    assert screen.get_state(600, True) == ScreenState(ScreenMode.ITEM, DISPLAYED_ITEM)


def test_movement_takes_the_prediction_down_until_the_same_garment_rests(screen):
    screen.observe_table(TableState.MOVING, 5)
    assert screen.get_state(5.2, True) == ScreenState(ScreenMode.ITEM, DISPLAYED_ITEM, moving=True)
    assert screen.get_state(6, True).mode == ScreenMode.DETECTING
    screen.observe_table(TableState.OCCUPIED, 7)
    assert screen.get_state(7, True) == ScreenState(ScreenMode.ITEM, DISPLAYED_ITEM)


def test_a_removed_item_takes_taps_for_a_while(screen):
    screen.mark_removed(5)
    assert screen.get_state(6, True) == ScreenState(ScreenMode.EMPTY, DISPLAYED_ITEM)
    assert screen.get_state(60, True) == ScreenState(ScreenMode.EMPTY, None)


def test_a_tap_on_a_lifted_garment_displays_its_bin_until_something_arrives(screen):
    screen.mark_removed(5)
    screen.record_tap("other id", 23)
    assert screen.get_state(23, True).mode == ScreenMode.EMPTY
    screen.record_tap("id", 24)
    assert screen.get_state(30, True) == ScreenState(ScreenMode.ITEM, DISPLAYED_ITEM)
    assert screen.get_state(40, True) == ScreenState(ScreenMode.EMPTY, DISPLAYED_ITEM)
    screen.observe_table(TableState.MOVING, 30)
    assert screen.get_state(30, True).mode == ScreenMode.DETECTING


@pytest.mark.parametrize("tap_time", [4, 26])
def test_a_tap_outside_the_late_window_displays_no_bin_after_removal(screen, tap_time):
    screen.mark_removed(5)
    screen.record_tap("id", tap_time)
    assert screen.get_state(max(tap_time, 5), True).mode == ScreenMode.EMPTY


@pytest.mark.parametrize(
    ("final_state", "is_target"), [(TableState.EMPTY, True), (TableState.OCCUPIED, False)]
)
def test_a_lifted_garment_takes_taps_after_motion_only_if_the_table_is_empty(screen, final_state, is_target):
    screen.observe_table(TableState.EMPTY, 5)
    screen.observe_table(TableState.MOVING, 6)
    assert screen.get_state(6, True) == ScreenState(ScreenMode.DETECTING, DISPLAYED_ITEM, moving=True)
    screen.observe_table(final_state, 7)
    assert screen.is_tap_target("id", screen.get_state(7, True)) == is_target
    assert not screen.is_tap_target("other id", screen.get_state(7, True))


def test_after_missed_frames_the_prediction_waits_for_a_look_at_the_table(screen):
    assert screen.get_state(1, False) == ScreenState(ScreenMode.NO_CAMERA, None)
    screen.mark_unverified()
    screen.observe_table(TableState.MOVING, 2)
    assert screen.get_state(2, True) == ScreenState(ScreenMode.DETECTING, None)
    screen.observe_table(TableState.OCCUPIED, 3)
    assert screen.get_state(3, True).mode == ScreenMode.ITEM


@pytest.mark.parametrize("has_new_garment", [False, True])
def test_a_tap_during_motion_waits_until_the_table_has_settled(screen, has_new_garment):
    table = Table(SimpleNamespace(status=SourceStatus(True)))
    table.screen = screen
    table.last_step_time = math.inf
    screen.observe_table(TableState.MOVING, time.monotonic())
    states = iter([TableState.MOVING, TableState.OCCUPIED])

    def process_next_frame(*_):
        if state := next(states, None):
            screen.observe_table(state, time.monotonic())
        elif has_new_garment:
            screen.show_item(DisplayedItem(replace(DISPLAYED_ITEM.item, id="new id"), ()), time.monotonic())
        return True

    table.watermark.wait_until = process_next_frame
    assert table.verify_tap_target("id") != has_new_garment
