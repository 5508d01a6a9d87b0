"""The `lightning-lm` command. Only the standard library is imported until a verb runs."""

import importlib
import logging
import os
import sys
import textwrap
from collections.abc import Sequence
from contextvars import ContextVar

from lightning_lm import __version__
from lightning_lm.errors import UserError, check_choice
from lightning_lm.io.bundled import bundled

VERBS = {
    "train": "recipe=R hardware=H data.train=P [init_from=C], or resume=RUN",
    "evaluate": "checkpoint=C data.test=P",
    "predict": 'checkpoint=C input=P [output=P], or text="..."',
    "generate": 'checkpoint=C prompt="..."',
    "explain": 'checkpoint=C [text="..."] output=page.html',
    "convert": "input=FOREIGN_FILE output=FOLDER",
    "export": "checkpoint=C format=F output=P",
    "bench": "suite=S, or recipe=R hardware=H",
    "zoo": "[NAME]: the pretrained models",
    "doctor": "what is installed, and what will be used",
}
PLAIN_VERBS = ("zoo", "doctor")  # these take no config
#: Holds the finished config of a job, for the processes that its first one launches.
JOB_VARIABLE = "LIGHTNING_LM_JOB"
#: The rank of this thread in a job on several TPU cores.
TPU_CORE = ContextVar("TPU_CORE", default=0)


def group_options(group: str) -> list[str]:
    return sorted(path.stem for path in (bundled("conf") / group).glob("*.yaml"))


def usage() -> str:
    lines = ["usage: lightning-lm VERB [key=value ...]", ""]
    lines += [f"  {verb:<10}{arguments}" for verb, arguments in VERBS.items()]
    lines.append("")
    for title, group in (("recipes:", "recipe"), ("hardware:", "hardware")):
        names = ", ".join(group_options(group))
        lines += textwrap.wrap(names, 100, initial_indent=f"{title:<12}", subsequent_indent=" " * 12)
    return "\n".join([*lines, "", "`lightning-lm VERB --help` shows a verb's keys and their defaults."])


def is_first_rank() -> bool:
    return TPU_CORE.get() == 0 and all(
        os.environ.get(name, "0") == "0" for name in ("RANK", "SLURM_PROCID", "LOCAL_RANK", "NODE_RANK")
    )


class _Stderr(logging.Handler):
    """Looks up sys.stderr at each message, since a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR or is_first_rank():
            print("warning: " * (record.levelno == logging.WARNING) + record.getMessage(), file=sys.stderr)


def show_logs() -> None:
    log = logging.getLogger("lightning_lm")
    if not log.handlers:
        log.addHandler(_Stderr())
        log.setLevel(logging.INFO)


def _dispatch(verb: str, arguments: list[str]) -> None:
    check_choice("verb", verb, VERBS)
    if verb in PLAIN_VERBS:
        if {"-h", "--help"} & set(arguments):
            print(f"usage: lightning-lm {verb} {VERBS[verb]}")
        else:
            importlib.import_module(f"lightning_lm.cli.{verb}").run(arguments)
    elif verb == "train" and JOB_VARIABLE in os.environ and "LOCAL_RANK" in os.environ:
        importlib.import_module("lightning_lm.run.job").replay()
    else:
        from lightning_lm.cli.composition import run_with_hydra

        run_with_hydra(verb, arguments)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if not arguments or arguments[0] in ("-h", "--help", "help", "--version"):
        print(f"lightning-lm {__version__}" if arguments == ["--version"] else usage())
        return 0
    show_logs()
    try:
        _dispatch(arguments[0], arguments[1:])
        sys.stdout.flush()
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # `| head` has what it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        if error.errno is None or os.environ.get("HYDRA_FULL_ERROR"):
            raise
        print(f"error: {error.strerror}{f': {error.filename}' if error.filename else ''}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        print(str(stop) or "Interrupted.", file=sys.stderr)
        return 128 + getattr(stop, "signal_number", 2)
    return 0
