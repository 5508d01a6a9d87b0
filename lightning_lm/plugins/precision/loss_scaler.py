"""The policy that picks a loss scale. It holds plain numbers and touches no tensor."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from lightning_lm.errors import UserError, check_at_least

_FIRST_GUESS = 2.0**8
_USUAL_SCALE = 2.0**15  # the largest power of two in fp16, in case the loss itself is fp16
_HIGHEST_PEAK = 2.0**10  # the largest scaled gradient may grow 64-fold before it overflows
_WATCHED_STEPS = 100
_LONG_STREAK = 4


@dataclass
class _Progress:
    scale: float
    proven_scale: float  # the scale of the last clean step: where a failed rise returns to
    steps_to_watch: int = 0
    clean_steps: int = 0  # since the last overflow or growth
    overflows: int = 0  # since the last growth
    streak: int = 0  # skips in a row
    skipped_steps: int = 0


class LossScaler:
    """Keeps fp16 gradients between underflow and overflow.

    Args:
        scale: Where to start. By default the scale is measured from the first gradients, which spares
            the run of skipped steps that starting high and halving would cost.
        dynamic: False keeps `scale` for ever. Steps that overflow are skipped all the same.
        min_scale: The floor of a dynamic scale.
        max_scale: Its ceiling.
        growth_interval: Clean steps in a row after which the scale doubles.
        hysteresis: The scale halves from this overflow on, counting since it last grew.
        patience: Steps skipped in a row at the floor after which training stops.
    """

    def __init__(
        self,
        scale: float | None = None,
        *,
        dynamic: bool = True,
        min_scale: float = 1.0,
        max_scale: float = 2.0**24,
        growth_interval: int = 1000,
        hysteresis: int = 2,
        patience: int = 20,
    ) -> None:
        check_at_least(1, growth_interval=growth_interval, hysteresis=hysteresis, patience=patience)
        for name, value in (("scale", scale), ("min_scale", min_scale), ("max_scale", max_scale)):
            valid = isinstance(value, int | float) and 0 < value < math.inf
            if not valid and (name, value) != ("scale", None):
                raise UserError(f"LossScaler's {name} must be a positive number, not {value!r}.")
        if not dynamic:
            if scale is None:
                raise UserError("A static LossScaler needs its scale, as in LossScaler(1024, dynamic=False).")
            min_scale = max_scale = scale
        if not min_scale <= (scale or min_scale) <= max_scale:
            raise UserError(
                f"LossScaler needs min_scale <= scale <= max_scale, not {min_scale}, {scale}, {max_scale}."
            )
        self.min_scale, self.max_scale = float(min_scale), float(max_scale)
        self.growth_interval, self.hysteresis, self.patience = growth_interval, hysteresis, patience
        self._measures = scale is None
        if scale is None:
            self._progress = _Progress(self._clamp(_FIRST_GUESS), self._clamp(1.0), _WATCHED_STEPS)
        else:
            self._progress = _Progress(float(scale), float(scale))

    @property
    def scale(self) -> float:
        return self._progress.scale

    @property
    def skipped_steps(self) -> int:
        return self._progress.skipped_steps

    @property
    def at_floor(self) -> bool:
        return self.scale <= self.min_scale

    @property
    def wants_peak(self) -> bool:
        """Whether the next `update` would use the size of the gradients, which costs a pass to measure."""
        return self._progress.steps_to_watch > 0

    def update(self, overflow: bool, peak: float = 0.0) -> None:
        """Record one step. `peak` is its largest unscaled gradient, in magnitude."""
        if overflow:
            self._back_off()
            return
        now = self._progress
        now.streak, now.proven_scale = 0, now.scale
        if self.wants_peak:
            fitting = self._scale_for(peak)
            now.scale = fitting if now.steps_to_watch == _WATCHED_STEPS else min(now.scale, fitting)
            now.steps_to_watch -= 1
        now.clean_steps += 1
        if now.clean_steps >= self.growth_interval:
            now.scale = self._clamp(now.scale * 2)
            now.clean_steps = now.overflows = 0

    def _back_off(self) -> None:
        now = self._progress
        now.skipped_steps += 1
        now.streak += 1
        now.overflows += 1
        now.clean_steps = 0
        if now.scale > now.proven_scale:
            now.scale = now.proven_scale
        elif now.overflows >= self.hysteresis:
            now.scale = now.proven_scale = self._clamp(now.scale / 2)
        if self._measures and now.streak >= _LONG_STREAK:
            # A run of bad batches drags the scale down, and doubling takes thousands of steps to undo it.
            now.steps_to_watch = _WATCHED_STEPS

    def _scale_for(self, peak: float) -> float:
        """The power of two nearest to the usual scale that puts `peak` between 1 and `_HIGHEST_PEAK`."""
        if peak == 0:
            return self._clamp(_USUAL_SCALE)
        unit = 2.0 ** -math.ceil(math.log2(peak))  # peak * unit is in (1/2, 1]
        return self._clamp(min(max(_USUAL_SCALE, 2 * unit), _HIGHEST_PEAK * unit))

    def _clamp(self, scale: float) -> float:
        return min(max(scale, self.min_scale), self.max_scale)

    def state_dict(self) -> dict[str, Any]:
        return {**asdict(self._progress), "static": self.min_scale == self.max_scale}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from `state`, within this scaler's own floor and ceiling."""
        state = dict(state)
        if state.pop("static"):  # A scale that was imposed says nothing about the gradients.
            self._progress.skipped_steps = state["skipped_steps"]
            return
        self._progress = now = _Progress(**state)
        now.scale, now.proven_scale = self._clamp(now.scale), self._clamp(now.proven_scale)
