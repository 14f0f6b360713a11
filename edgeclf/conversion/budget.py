"""Holds an export's files to the budget that its run was trained for."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from edgeclf.conversion.staging import VerifiedFile
from edgeclf.data.dataset import Dataset
from edgeclf.runs.budget import RunBudget
from edgeclf.training.budget.timing import measure_latency_ms

_MAX_TIMING_COUNT = 5


@dataclass(frozen=True)
class BudgetCheck:
    """With no `budget`, every file is within it."""

    budget: RunBudget | None
    dataset: Dataset
    _latencies_ms: dict[VerifiedFile, float] = field(default_factory=dict)

    def list_violations(self, file: VerifiedFile) -> tuple[str, ...]:
        return tuple(filter(None, (self._describe_excess_size(file), self._describe_excess_latency(file))))

    def needs_weight_only(self, float_file: VerifiedFile, int8_file: VerifiedFile) -> bool:
        """Whether only a file with int8's size and float's speed can meet the budget."""
        return bool(
            int8_file.parity.quantization != "weight-only"
            and self._describe_excess_size(float_file)
            and self._describe_excess_latency(int8_file)
            and not self._describe_excess_latency(float_file)
        )

    def select_file(self, preferred: VerifiedFile, files: Sequence[VerifiedFile]) -> VerifiedFile:
        """Return `preferred`, unless another file that does not fail parity misses fewer limits."""
        eligible_files = [preferred, *(file for file in files if file.parity.verdict != "fail")]
        return min(eligible_files, key=lambda file: len(self.list_violations(file)))

    def build_notes(self, recommended: VerifiedFile, suggests_quantize: bool = False) -> tuple[str, ...]:
        if self.budget is None:
            return ()
        name = recommended.model.name
        if violations := self.list_violations(recommended):
            remedy = "export with --quantize" if suggests_quantize else "train again with a lower limit"
            notes = [f"{name} misses the run's budget: {'; '.join(violations)}. To meet it, {remedy}."]
        else:
            notes = [f"{name} is within the run's budget."]
        if recommended.parity.verdict == "inconclusive":
            notes.append("Its parity is inconclusive, but no other file is as near to the budget.")
        return tuple(notes)

    def _describe_excess_size(self, file: VerifiedFile) -> str | None:
        max_size_mb = self.budget.max_size_mb if self.budget else None
        size_mb = file.model.size / 1e6
        if max_size_mb is None or size_mb <= max_size_mb:
            return None
        return f"it is {size_mb:.4g} MB, over --max-size-mb {max_size_mb:g}"

    def _describe_excess_latency(self, file: VerifiedFile) -> str | None:
        max_latency_ms = self.budget.max_latency_ms if self.budget else None
        if max_latency_ms is None:
            return None
        if file not in self._latencies_ms:
            self._latencies_ms[file] = self._measure_min_latency_ms(file, max_latency_ms)
        latency_ms = self._latencies_ms[file]
        if latency_ms <= max_latency_ms:
            return None
        return f"it takes {latency_ms:.4g} ms from image to label, over --max-latency-ms {max_latency_ms:g}"

    def _measure_min_latency_ms(self, file: VerifiedFile, max_latency_ms: float) -> float:
        """Repeat a measurement that is over `max_latency_ms`, since transient load may be the cause."""
        latencies_ms = []
        for _ in range(_MAX_TIMING_COUNT):
            latencies_ms.append(measure_latency_ms(file.model, self.dataset.native_shape is None))
            if latencies_ms[-1] <= max_latency_ms:
                break
        return min(latencies_ms)
