"""The state machine that converts the frames of a table to item events."""

import math

from edgeclf_runtime.kiosk.detection.events import Event, ItemDetected, ItemRemoved, TableState
from edgeclf_runtime.kiosk.detection.framing import compute_crop_area
from edgeclf_runtime.kiosk.detection.health import is_view_obstructed
from edgeclf_runtime.kiosk.detection.motion import STILL_SECONDS, FrameSample, MotionHistory
from edgeclf_runtime.kiosk.detection.passing import PassingDetector
from edgeclf_runtime.kiosk.detection.sampling import Watcher
from edgeclf_runtime.kiosk.detection.scene import Scene
from edgeclf_runtime.kiosk.detection.tracking import Garment
from edgeclf_runtime.kiosk.detection.view import FULL_AREA, TableView

_IDLE_SAMPLE_INTERVAL_SECONDS = 0.125
_MOVING_SAMPLE_INTERVAL_SECONDS = 0.06
# With no motion, the scene is updated at this interval.
_REFRESH_INTERVAL_SECONDS = 1.0


class TableWatcher(Watcher):
    def __init__(self, view: TableView | None = None) -> None:
        super().__init__(view)
        self.passing_detector = PassingDetector()
        self._scene: Scene | None = None
        self._scene_area = self.view.area
        self._reported_garment: Garment | None = None
        self._was_interrupted = False
        self._scene_update_seconds = -math.inf

    def mark_empty(self) -> None:
        self._scene = None
        self._reported_garment = None
        self.state = TableState.EMPTY

    def reset(self) -> None:
        super().reset()
        self._was_interrupted = True
        self._scene_update_seconds = -math.inf

    def _get_sample_interval_seconds(self) -> float:
        is_moving = self.state == TableState.MOVING
        return _MOVING_SAMPLE_INTERVAL_SECONDS if is_moving else _IDLE_SAMPLE_INTERVAL_SECONDS

    def _process_sample(self, sample: FrameSample) -> list[Event]:
        seconds = sample.frame.seconds
        scene = self._scene
        was_interrupted = self._was_interrupted
        self._was_interrupted = False
        if (
            scene is None
            or self._scene_area != self.view.area
            or scene.background.table.shape != sample.image.shape
        ):
            return self._start_scene(sample)
        motion = scene.motion
        if was_interrupted:
            motion.restart_at(sample)
            scene.record_interruption(seconds)
            self.state = TableState.MOVING
            return []
        motion.add_sample(sample)
        is_still = not scene.is_moving and motion.last_motion_seconds < seconds
        self._check_health(sample, scene.background.table, motion.noise, is_still)
        self.passing_detector.add_sample(sample, has_motion=motion.last_motion_seconds == seconds)

        has_motion = (
            motion.last_motion_seconds > self._scene_update_seconds - STILL_SECONDS or scene.is_moving
        )
        if not has_motion and seconds - self._scene_update_seconds < _REFRESH_INTERVAL_SECONDS:
            return []
        self._scene_update_seconds = seconds
        return self._update_scene(scene, sample)

    def _update_scene(self, scene: Scene, sample: FrameSample) -> list[Event]:
        seconds = sample.frame.seconds
        if is_view_obstructed(sample.image, scene.background.table, scene.motion.noise):
            scene.record_interruption(seconds)
            self.state = TableState.OCCUPIED if scene.garments else TableState.EMPTY
            return []
        new_garment = scene.process_image(sample.image, seconds)
        events: list[Event] = []
        if new_garment is not None:
            self._reported_garment = new_garment
            self.passing_detector.record_item()
            events.append(self._create_item_event(new_garment, scene.motion))
        elif self._reported_garment is not None and not scene.has_garment(self._reported_garment):
            self._reported_garment = None
            events.append(ItemRemoved(seconds))
        if scene.is_moving:
            self.state = TableState.MOVING
        else:
            self.state = TableState.OCCUPIED if self._reported_garment or scene.garments else TableState.EMPTY
        return events

    def _start_scene(self, sample: FrameSample) -> list[Event]:
        """Use `sample` as the empty table. If it is not, `Background.remove_ghost` corrects that later."""
        events: list[Event] = [ItemRemoved(sample.frame.seconds)] if self._reported_garment else []
        self.mark_empty()
        self._scene = Scene(sample.image, MotionHistory(sample))
        self._scene_area = self.view.area
        self.passing_detector = PassingDetector()
        return events

    def _create_item_event(self, garment: Garment, motion: MotionHistory) -> ItemDetected:
        area = compute_crop_area(garment.last.mask)
        frames = [sample.frame for sample in motion.samples]
        crops = tuple(
            self.view.extract_image(frames[index], area if self.view.crop else FULL_AREA)
            for index in sorted({0, len(frames) // 2, len(frames) - 1})
        )
        return ItemDetected(frames[-1].seconds, crops, area, garment.last.mask)
