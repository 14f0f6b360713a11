"""Tries the fastest int8 plan first, and slower ones only while too many predictions would change.

The work is counted, never timed, so the same inputs give the same file on a slower machine.
"""

import gc
import logging
import math
from dataclasses import dataclass, field

import onnx_ir as ir

from edgeclf_export.parity import ParityLimits, QuantizationMethod
from edgeclf_export.quantization import fine_tuning
from edgeclf_export.quantization.bias_correction import correct_plan
from edgeclf_export.quantization.calibration import calibrate_plan, select_min_error_range
from edgeclf_export.quantization.equalization import equalize_channels
from edgeclf_export.quantization.matrix_products import convert_matrix_products
from edgeclf_export.quantization.placement import select_placement
from edgeclf_export.quantization.plan import QuantizationPlan
from edgeclf_export.quantization.qdq import build_qdq_model
from edgeclf_export.quantization.sensitivity import measure_activation_errors, select_float_layers
from edgeclf_export.quantization.storage import (
    INT16_FRACTION,
    MAX_INT16_FRACTION,
    build_weight_only_plan,
    find_other_weights,
    keep_layers_in_float,
)
from edgeclf_export.quantization.validation import Comparison, Validator
from edgeclf_export.quantization.work import ModelWork, use_one_torch_thread
from edgeclf_runtime.builder.editing import find_output, read_constant
from edgeclf_runtime.errors import EdgeclfError
from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.memory import release_free_memory
from edgeclf_runtime.model.file import EMBEDDING_OUTPUT

log = logging.getLogger(__name__)

# Fractions of the disagreement that the limits allow. The rest is the margin for the test split's chance.
_TARGET_FRACTION = 0.35  # The search stops here.
_ACCEPTABLE_FRACTION = 0.5  # Beyond this, it gives up speed.
_CONFIRMATION_FRACTION = 0.75  # For the count of changes, which is noisier than the estimate.
_CHANGES_PER_ACCURACY_DROP = 4  # Most changed predictions were incorrect before, or are offset by a gain.

_MIN_IMAGES_TO_STOP_EARLY = 100  # Fewer validation images can all agree by chance.
_MAX_FLOAT_FRACTIONS = (0.19, 0.5)  # Of the multiply-adds. With more in float, int8 gains no speed.
_FLOAT_LAYER_ERROR_RATIO = 0.85  # Float layers cost speed, so they must cut the error to this ratio.
# The most that each remedy has cut the error, which tells when it is not worth its work.
_BEST_FINE_TUNING_ERROR_RATIO = 0.6
_BEST_FLOAT_LAYER_ERROR_RATIO = 0.2
_MIN_SENSITIVITY_IMAGE_COUNT = 8
_SENSITIVITY_IMAGE_DIVISOR = 32
_CALIBRATION_PASS_COUNT = 4
_CORRECTION_PASS_COUNT = 4
_MIN_BYTES_TO_COLLECT = 8 << 20  # A full garbage collection takes 0.3 s once torch is loaded.


@dataclass(frozen=True)
class SearchSettings:
    calibration_images: Pixels
    validation_images: Pixels
    binary_threshold: float | None = None
    limits: ParityLimits = field(default_factory=ParityLimits)
    budget_seconds: float = 120
    """Of `ModelWork`'s nominal core. With 0, the first plan is the result."""
    training_images: fine_tuning.ImageSequence | None = None
    """For fine-tuning."""
    weight_only: bool = False
    """Whether to skip every plan that computes in int8."""


@dataclass(frozen=True)
class SearchStep:
    """One entry of `steps` in the export result. `agreement` is the estimate from validation."""

    name: str
    agreement: float
    error: float
    kept: bool


@dataclass(frozen=True)
class QuantizationResult:
    model: ir.Model
    method: QuantizationMethod
    int8_fraction: float
    steps: tuple[SearchStep, ...]


def quantize_model(model: ir.Model, settings: SearchSettings) -> QuantizationResult:
    model = convert_matrix_products(model)
    if select_placement(model).layers:
        with use_one_torch_thread():
            return _QuantizationSearch(model, settings).run()
    if not find_output(model, EMBEDDING_OUTPUT) and not find_other_weights(model.graph):
        raise EdgeclfError("the graph has no float weights to quantize")
    return QuantizationResult(build_qdq_model(QuantizationPlan(model, {}, {})), "weight-only", 0, ())


class _QuantizationSearch:
    _best_plan: QuantizationPlan
    _best_step: SearchStep

    def __init__(self, model: ir.Model, settings: SearchSettings) -> None:
        self._model = model
        self._settings = settings
        self._images = settings.calibration_images
        self._work = ModelWork.measure(model, self._images[0])
        self._weight_bytes = sum(read_constant(value).nbytes for value in model.graph.initializers.values())
        self._validator = Validator(model, settings.validation_images, settings.binary_threshold)
        self._remaining_passes = settings.budget_seconds / self._work.nominal_seconds
        limits = settings.limits
        self._allowed_disagreement = min(
            1 - limits.min_agreement, _CHANGES_PER_ACCURACY_DROP * limits.max_accuracy_drop
        )
        self._steps: list[SearchStep] = []
        self._comparisons: dict[SearchStep, Comparison] = {}

    def run(self) -> QuantizationResult:
        if self._settings.weight_only:
            self._try_weight_only_plans()
        else:
            self._try_all_plans()
        plan = self._best_plan
        method: QuantizationMethod = "static"
        if len(plan.weights) < len(select_placement(plan.model).layers):
            method = "mixed" if plan.weights else "weight-only"
        int8_fraction = self._work.compute_fraction(plan.weights)
        return QuantizationResult(build_qdq_model(plan), method, int8_fraction, tuple(self._steps))

    def _try_all_plans(self) -> None:
        self._try_plan("per-channel weights", calibrate_plan(self._model, self._images))
        if self._settings.budget_seconds > 0:
            self._improve_static_plan()
            if not self._is_within(_ACCEPTABLE_FRACTION):
                self._try_weight_only_plans()

    def _improve_static_plan(self) -> None:
        if self._is_correction_unnecessary() or not self._spend(_CALIBRATION_PASS_COUNT * len(self._images)):
            return
        equalized = equalize_channels(self._model, self._images)
        plan = calibrate_plan(equalized, self._images, select_min_error_range)
        self._try_plan("equalised channels and least-error ranges", plan)

        if self._is_correction_unnecessary() or not self._spend(_CORRECTION_PASS_COUNT * len(self._images)):
            return
        corrected = self._try_plan(
            "bias correction and compensated rounding", correct_plan(plan, self._images)
        )

        if self._is_within(_TARGET_FRACTION):
            return
        if not self._is_reachable(_BEST_FLOAT_LAYER_ERROR_RATIO * (1 - self._best_step.agreement)):
            return
        image_count = max(_MIN_SENSITIVITY_IMAGE_COUNT, len(self._images) // _SENSITIVITY_IMAGE_DIVISOR)
        if not self._spend(image_count * len(plan.activations)):
            return
        errors = measure_activation_errors(plan, self._images[:image_count])
        few_layers_fraction, many_layers_fraction = _MAX_FLOAT_FRACTIONS
        later_error_ratio = _BEST_FINE_TUNING_ERROR_RATIO if self._count_fine_tuning_steps() else 1
        self._try_float_layers(plan, corrected, errors, few_layers_fraction, later_error_ratio)
        if not self._is_within(_TARGET_FRACTION):
            self._try_fine_tuning()
        if not self._is_within(_ACCEPTABLE_FRACTION):
            self._try_float_layers(plan, corrected, errors, many_layers_fraction)

    def _try_float_layers(
        self,
        plan: QuantizationPlan,
        step: SearchStep,
        errors: dict[ir.Value, float],
        max_fraction: float,
        later_error_ratio: float = 1,
    ) -> None:
        """`step` scored `plan` with every layer in int8. Later steps may gain `later_error_ratio`."""
        disagreement = max(1 - step.agreement, 1e-9)
        target_ratio = min(_TARGET_FRACTION * self._allowed_disagreement / disagreement, 1)
        # Rounded weights add an error that `errors` omits, so the selection aims lower.
        layers = select_float_layers(plan, errors, self._work, max_fraction, target_ratio**2)
        error_ratio = max(layers.error_ratio, _BEST_FLOAT_LAYER_ERROR_RATIO)
        is_gain = error_ratio * step.error < _FLOAT_LAYER_ERROR_RATIO * self._best_step.error
        if not is_gain or not self._is_reachable(later_error_ratio * error_ratio * disagreement):
            return
        if self._spend(_CORRECTION_PASS_COUNT * len(self._images)):
            mixed_plan = correct_plan(keep_layers_in_float(plan, layers.names), self._images)
            name = f"{len(layers.names)} sensitive layers kept in float"
            self._try_plan(name, mixed_plan, _FLOAT_LAYER_ERROR_RATIO)

    def _count_fine_tuning_steps(self) -> int:
        if self._settings.training_images is None:
            return 0
        return fine_tuning.count_steps(self._best_plan, self._remaining_passes)

    def _try_fine_tuning(self) -> None:
        images = self._settings.training_images
        step_count = self._count_fine_tuning_steps()
        best_disagreement = _BEST_FINE_TUNING_ERROR_RATIO * (1 - self._best_step.agreement)
        if images is not None and step_count and self._is_reachable(best_disagreement):
            plan = fine_tuning.fine_tune_plan(self._best_plan, images, step_count, self._work)
            self._try_plan("quantization-aware fine-tuning", plan)

    def _try_weight_only_plans(self) -> None:
        """These are the last resort, so the budget does not limit them."""
        names = ("weight-only int8", "weight-only int8 with more small layers in int16")
        for name, fraction in zip(names, (INT16_FRACTION, MAX_INT16_FRACTION), strict=True):
            plan = correct_plan(build_weight_only_plan(self._model, fraction), self._images)
            # No activation is clipped, so there is no rare large error for a count to find.
            if 1 - self._try_plan(name, plan).agreement <= _TARGET_FRACTION * self._allowed_disagreement:
                return

    def _try_plan(self, name: str, plan: QuantizationPlan, max_error_ratio: float = 1) -> SearchStep:
        """Keep `plan` if its error is under `max_error_ratio` of the best so far."""
        estimate = self._validator.estimate_disagreement(build_qdq_model(plan))
        best_error = self._best_step.error if self._steps else math.inf
        is_kept = estimate.error < max_error_ratio * best_error
        step = SearchStep(name, 1 - estimate.disagreement, estimate.error, is_kept)
        if is_kept:
            self._best_plan = plan
            self._best_step = step
        self._steps.append(step)
        if self._weight_bytes > _MIN_BYTES_TO_COLLECT:
            gc.collect()  # Graphs have reference cycles, and discarded ones hold weights.
        release_free_memory()
        suffix = "" if is_kept else ", not kept"
        log.info("int8: %s: %.2f%% agreement expected from validation%s", name, 100 * step.agreement, suffix)
        return step

    def _spend(self, pass_count: int) -> bool:
        """Charge a step of `pass_count` image passes. Return False if the budget is already spent."""
        if self._remaining_passes <= 0:
            log.info(
                "int8: the budget of %g s of work is spent; --budget raises it", self._settings.budget_seconds
            )
            return False
        self._remaining_passes -= pass_count + len(self._validator.hard_views)
        return True

    def _is_reachable(self, disagreement: float) -> bool:
        return disagreement <= _ACCEPTABLE_FRACTION * self._allowed_disagreement

    def _is_correction_unnecessary(self) -> bool:
        has_enough_images = len(self._settings.validation_images) >= _MIN_IMAGES_TO_STOP_EARLY
        return has_enough_images and self._is_within(_TARGET_FRACTION, allow_bias=False)

    def _is_within(self, fraction: float, *, allow_bias: bool = True) -> bool:
        """Whether the best plan uses at most `fraction` of the allowed disagreement."""
        if 1 - self._best_step.agreement > fraction * self._allowed_disagreement:
            return False
        if self._best_step not in self._comparisons:
            self._comparisons[self._best_step] = self._validator.compare_views(
                build_qdq_model(self._best_plan)
            )
        comparison = self._comparisons[self._best_step]
        is_confirmed = comparison.disagreement <= _CONFIRMATION_FRACTION * self._allowed_disagreement
        return is_confirmed and (allow_bias or not comparison.is_biased)
