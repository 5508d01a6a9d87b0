"""Running a verb under Hydra, and turning Hydra's complaints into short messages."""

import difflib
import importlib
import inspect
import os
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, read_write
from omegaconf.errors import OmegaConfBaseException

from lightning_lm.cli.logs import show_logs, unbreakable_output
from lightning_lm.cli.overrides import GROUPS, NAME_KEYS, TEXT_KEYS, key_of, literal, translate
from lightning_lm.cli.request import Request
from lightning_lm.cli.sweep import Sweep, translate_with_choices
from lightning_lm.cli.verbs import VERBS
from lightning_lm.errors import UserError, missing_extra, unknown
from lightning_lm.io.bundled import bundled
from lightning_lm.io.memory import is_instance
from lightning_lm.io.sources import in_memory
from lightning_lm.run.objects import TABLE_KEYS, moved
from lightning_lm.run.process import process_state

_FLAGS_WITH_A_VALUE = {"--cfg", "-c", "--package", "-p", "--config-path", "-cp", "--config-name", "-cn"}
_FLAGS_WITH_A_VALUE |= {"--config-dir", "-cd", "--info", "-i"}
_PLUGINS = ("hydra/sweeper/optuna", "hydra/launcher/joblib")
# Hydra 1.3 needs `version_base`, and has no list of allowed targets. Hydra 1.4 warns of both, for its 1.5.
_OF_HYDRA_1_5 = r"The version_base parameter|.* _target_='(lightning_lm|hydra_plugins|optuna)\."


def _plain(config: DictConfig) -> dict[str, Any]:
    return OmegaConf.to_container(config, resolve=True)  # type: ignore[return-value]


def compose(verb: str, overrides: Sequence[str]) -> Request:
    with _explained(verb), hydra.initialize_config_dir(str(bundled("conf")), version_base="1.3"):
        translated = translate(verb, map(_with_group_added, overrides))
        config = hydra.compose(verb, translated, return_hydra_config=True)
    config.hydra.runtime.output_dir = stand_in = os.path.join(tempfile.gettempdir(), "hydra-output")
    before = HydraConfig.instance().cfg
    HydraConfig.instance().set_config(config)  # for `${hydra:...}`
    try:
        with _explained(verb):
            plain = _plain(OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"]))
    finally:
        HydraConfig.instance().cfg = before
    return Request(plain, list(overrides), hydra_dir=stand_in)


def settle_hydra_dir(request: Request, folder: str) -> None:
    """Hydra's folders are temporary, so what a config or a module would put there goes to the run's."""
    if request.hydra_dir is None:
        return
    if (state := HydraConfig.instance().cfg) is not None:
        runtime = state.hydra.runtime  # type: ignore[attr-defined]
        if runtime.get("output_dir") == request.hydra_dir:
            with read_write(runtime):
                runtime.output_dir = folder
    request.config = moved(request.config, request.hydra_dir, folder)
    if request.sweep is not None:  # `${hydra:sweep.dir}`
        request.config = moved(request.config, os.path.dirname(request.hydra_dir), request.sweep.folder)


def _with_group_added(override: str) -> str:
    """`experiment` is in no defaults list, where it would break a user's own `+experiment=`."""
    if override.startswith(("+trainer=", "+callbacks=")):  # these are in the list
        return override[1:]
    return f"+{override}" if override.startswith("experiment=") else override


def compose_values(verb: str, values: Mapping[str, Any]) -> Request:
    """Overrides as Python values. Hydra checks each key, and sees `null` for what it cannot hold."""
    flat = dict(_flattened(values))
    request = compose(verb, [f"{key}={_as_typed(key, value)}" for key, value in flat.items()])
    for key, value in flat.items():
        if key not in GROUPS and not key.startswith(("hydra", "~")) and not isinstance(value, str):
            *parents, name = key_of(key).split(".")
            node = request.config
            for parent in parents:
                node = node[parent]
            node[name] = value
    return request


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        key = prefix + name
        is_table = key.removeprefix("data.") in TABLE_KEYS
        if (
            isinstance(value, Mapping)
            and value
            and not is_table
            and all(str(k).isidentifier() or "." in str(k) for k in value)
        ):
            yield from _flattened(value, f"{key}.")
        else:
            yield key, value if is_table and in_memory(value) else _path_or_number(value)


def _path_or_number(value: Any) -> Any:
    """Paths, runs and NumPy's numbers, as the plain values that a config holds."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return list(map(_path_or_number, value))
    return value.item() if is_instance(value, "numpy", "generic") else value


def _as_typed(key: str, value: object) -> str:
    """The value as the command line would have it."""
    if isinstance(value, str):
        unquoted = key in (*GROUPS, *NAME_KEYS, *TEXT_KEYS)
        return value if unquoted else literal(value)
    if isinstance(value, bool | int | float):
        return str(value).lower()
    if isinstance(value, list) and all(isinstance(item, str | int | float) for item in value):
        return "[" + ",".join(_as_typed("", item) for item in value) + "]"
    if inspect.isclass(value):
        return literal(f"{value.__module__}.{value.__qualname__}")
    return "null"


def run_with_hydra(verb: str, arguments: list[str]) -> None:
    flags: list[str] = []
    typed: list[str] = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        (flags if argument.startswith("-") or before in _FLAGS_WITH_A_VALUE else typed).append(argument)
    translated = translate(verb, map(_with_group_added, typed))
    if {"-m", "--multirun", "hydra.mode", "experiment"} & {*flags, *map(key_of, typed)}:
        translated = [translate_with_choices(verb, _with_group_added(override)) for override in typed]
    failures: list[UserError | OSError] = []

    def work(request: Request) -> None:
        if (folder := HydraConfig.get().runtime.output_dir).startswith(str(sweep.scratch)):
            request.hydra_dir = folder
        with request.guard():
            importlib.import_module(f"lightning_lm.cli.{verb}").run(request)

    def job(config: DictConfig) -> float | None:
        state, plain = HydraConfig.get(), _plain(config)
        if str(plain.get("output_dir")).startswith(str(sweep.scratch)):  # it would be lost
            plain["output_dir"] = None
        if state.mode == RunMode.MULTIRUN:
            show_logs()  # a launcher may have started this process
            with unbreakable_output(verb):
                return sweep.run_job(sweep.request(config, plain, state), work, state.sweeper)
        try:
            work(Request(plain, typed))
        except (UserError, OSError) as error:  # Hydra would put a line of its own before our message
            failures.append(error)
        return None

    def launch(task: Callable[[DictConfig], float | None], *overrides: str) -> None:
        with process_state(["lightning-lm", *own, *overrides, *flags], HYDRA_FULL_ERROR="1"):
            hydra.main(str(bundled("conf")), verb, version_base="1.3")(task)()

    def needed_multirun(error: HydraException) -> bool:
        """Hydra 1.4 refuses an experiment's `hydra.mode` before any job, and a list of values before that."""
        experiment = [override for override in translated if key_of(override) == "experiment"]
        if experiment and "Ambiguous value" in str(error) and not hydra.__version__.startswith("1.3"):
            try:
                launch(lambda _: None, *experiment)
            except HydraException as alone:
                error = alone
        return str(error).startswith("hydra.mode changed")

    # Hydra's own folders stay empty: a job's records are in its run folder.
    with tempfile.TemporaryDirectory() as scratch, _explained(verb):
        sweep = Sweep(verb, typed, translated, scratch)
        own = [f"hydra.run.dir={literal(scratch)}", f"hydra.sweep.dir={literal(scratch)}"]
        own += ["hydra.output_subdir=null", "hydra/job_logging=none", "hydra/hydra_logging=none"]
        own += [f"hydra.help.app_name='lightning-lm {verb}'", f"hydra.help.template={literal(_help(verb))}"]
        try:
            launch(job, *translated)
        except HydraException as error:
            if not needed_multirun(error):
                raise
            launch(job, *translated, "hydra.mode=MULTIRUN")
        finally:
            mistakes = sweep.finish()
    if failures:
        raise failures[0]
    if mistakes:  # the other jobs of the sweep have still run
        raise UserError("\nerror: ".join(dict.fromkeys(mistakes)))


def _help(verb: str) -> str:
    groups = "Config groups (group=option):\n\n$APP_CONFIG_GROUPS\n" if verb in ("train", "bench") else ""
    return f"usage: lightning-lm {verb} {VERBS[verb]}\n\n{groups}Keys and their defaults:\n\n$CONFIG"


@contextmanager
def _explained(verb: str) -> Iterator[None]:
    warnings.filterwarnings("ignore", _OF_HYDRA_1_5)
    try:
        yield
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if error.missing_cfg_file in _PLUGINS:
            raise missing_extra(f"{group}={name}", "sweeps") from error
        raise unknown(group or "config", name, error.options or ()) from error
    except OverrideParseException as error:
        raise UserError(
            f"Cannot read the override {error.override.lstrip('+')}. Put single quotes inside the shell's "
            "quotes around a value with spaces, brackets or other signs."
        ) from error
    except (HydraException, OmegaConfBaseException) as error:
        if key := re.match(r"Could not override '([^']*)'", str(error)):
            raise _unknown_key(verb, key[1], str(error)) from error
        if "Ambiguous value" in str(error):
            override = str(error).split("'")[1].lstrip("+")
            raise UserError(
                f"{override} lists several values. Add --multirun, or write a list as [a,b]."
            ) from error
        raise UserError(" ".join(str(error).split("\n\n")[0].split())) from error


def _unknown_key(verb: str, key: str, complaint: str) -> UserError:
    if group := re.search(r"To append to your default list use (\S+)", complaint):
        return UserError(f"The group {key} is in no defaults list of {verb}. To add it, type {group[1]}.")
    known = _known_keys(verb)
    if "." in key or difflib.get_close_matches(key, known):
        return unknown("key", key, known)
    return UserError(
        f"{unknown('key', key, (name for name in known if '.' not in name))} For a config group of your own, "
        f"add --config-dir FOLDER and type +{key}=NAME."
    )


def _known_keys(verb: str) -> list[str]:
    def keys(node: Any, prefix: str) -> Iterator[str]:
        for name, value in node.items() if isinstance(node, dict) else ():
            yield prefix + name
            yield from keys(value, f"{prefix}{name}.")

    return [*keys(compose(verb, []).config, ""), *(GROUPS if verb in ("train", "bench") else ())]
