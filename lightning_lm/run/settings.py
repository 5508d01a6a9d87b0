"""What a job is told, typed and frozen. The defaults and the help are in `conf/`. No torch is imported."""

import inspect
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from lightning_lm.core.settings import Settings

#: The arguments of a class, which checks them itself. `_target_` names the class.
Arguments = dict[str, Any]


class Node(Settings):
    """A mapping of a config."""

    @classmethod
    def unchecked(cls, config: Mapping[str, Any]) -> Self:
        """For values that have been checked, perhaps by the looser rules of the release that stored them."""
        values = dict(config)
        for name, field in cls.model_fields.items():
            if inspect.isclass(field.annotation) and issubclass(field.annotation, Node):
                values[name] = field.annotation.unchecked(values[name])
        return cls.model_construct(**values)

    def replace(self, **values: Any) -> Self:
        return self.model_copy(update=values)

    def config(self) -> dict[str, Any]:
        """The keys that were given, as the mapping that they came from."""
        left_out = {
            name
            for name, field in type(self).model_fields.items()
            if field.exclude or name not in self.model_fields_set
        }
        return {k: v.config() if isinstance(v, Node) else v for k, v in self if k not in left_out}


class Hardware(Node):
    prefix = "hardware."

    accelerator: Literal["auto", "cpu", "gpu", "mps", "tpu"]
    devices: PositiveInt | list[NonNegativeInt] | Literal["all", "auto", -1]
    num_nodes: PositiveInt
    precision: Literal["auto", "fp32", "fp16", "fp16_master", "bf16", "bf16_true"]
    loss_scale: Arguments | None
    threads: PositiveInt | None
    tf32: bool | Literal["auto"] | None
    workers: NonNegativeInt
    strategy: Arguments | None


class Checkpointing(Node):
    prefix = "checkpointing."

    every_steps: PositiveInt | None
    every_minutes: NonNegativeFloat | None
    keep: PositiveInt | None
    save_optimizer: bool


class EarlyStopping(Node):
    """Any other key is an argument of Lightning's callback."""

    model_config = ConfigDict(extra="allow")
    prefix = "early_stopping."

    patience: NonNegativeInt | None
    min_delta: float


class EMA(Node):
    prefix = "ema."

    decay: Annotated[float, Field(gt=0, lt=1)] | None


class LRScaling(Node):
    prefix = "lr_scaling."

    rule: Literal["linear", "sqrt"] | None
    base_batch_size: PositiveInt | None
    max_lr: NonNegativeFloat | None


class JobSettings(Node):
    """What training and evaluation share. Other keys are there for `${...}`, as a recipe's `teacher` is."""

    model_config = ConfigDict(extra="allow")

    model: Arguments
    data: Arguments
    trainer: Arguments
    hardware: Hardware
    monitor: str | None
    monitor_mode: Literal["min", "max"] | None

    @classmethod
    def check(cls, config: Mapping[str, Any]) -> None:
        cls(**{**config, "data": {}})  # tables in memory would be copied


class EvaluationSettings(JobSettings):
    checkpoint: str
    model_class: str | None
    trust_code: bool
    batch_size: PositiveInt | None


class TrainingKeys(JobSettings):
    """The keys of `conf/train.yaml`."""

    name: str | float
    output_dir: str | None
    overwrite: bool
    init_from: str | None
    resume: str | None
    trust_code: bool
    check_data: bool
    max_restarts: NonNegativeInt
    seed: int = Field(ge=0, lt=2**32)
    min_steps: PositiveInt | None
    global_batch_size: PositiveInt | None
    lr_scaling: LRScaling
    optimizer: Arguments | None = None
    schedule: Arguments
    distillation: Arguments | None = None
    compile: bool
    ema: EMA
    early_stopping: EarlyStopping
    checkpointing: Checkpointing
    card: dict[Literal["description", "license", "data_credit"], str | None]
    callbacks: dict[str, Any]
    logger: Arguments | None


class Derived(Node):
    """What follows from the hardware."""

    global_batch_size: int | None
    processes: int
    accumulation: int
    lr: float | None = None
    """`optimizer.lr`, after `lr_scaling`."""


class RunSettings(TrainingKeys):
    """All that one training run is. Its `config()` is the run's `config.yaml`."""

    output_dir: str
    derived: Derived
    command: str
    run_id: str
    sweep: str | None = None
    """The name of the sweep's folder."""
    slurm_job: str | None
    seeded_setup: bool
    """Whether a user's `setup` starts from the seed, so that no model or hardware changes a random split."""
    data_bytes: dict[str, int]
    data_digests: dict[str, str]
    data_versions: dict[str, str]
    resuming: bool = Field(exclude=True)
    """Whether the run in `output_dir` goes on."""
    demanded: set[str] = Field(default=set(), exclude=True)
    """The module's arguments that the user chose, which a subclass may not replace."""
    start: Any = Field(default=None, exclude=True)
    """The `StoredModel` of `init_from`, if this process has read it."""
