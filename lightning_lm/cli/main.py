"""The `lightning-lm` command. Only the standard library is imported until a verb runs."""

import importlib
import os
import sys
import textwrap
from collections.abc import Sequence

from lightning_lm import __version__
from lightning_lm.cli.logs import show_logs, silence, unbreakable_output
from lightning_lm.cli.verbs import PLAIN_VERBS, VERBS
from lightning_lm.errors import UserError, check_choice, needs_whole_package
from lightning_lm.io.bundled import bundled
from lightning_lm.run.process import JOB_VARIABLE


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


@needs_whole_package()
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
    verb, *arguments = arguments
    with unbreakable_output(verb):
        try:
            _dispatch(verb, arguments)
            sys.stdout.flush()
        except UserError as error:
            print(f"error: {error}", file=sys.stderr)
            return error.exit_status
        except OSError as error:
            if isinstance(error, BrokenPipeError) and verb != "train":  # `| head` has what it wants
                silence(sys.stdout)
                return 0
            if error.errno is None or os.environ.get("HYDRA_FULL_ERROR"):
                raise
            print(
                f"error: {error.strerror}{f': {error.filename}' if error.filename else ''}", file=sys.stderr
            )
            return 2
        except KeyboardInterrupt as stop:
            print(str(stop) or "Interrupted.", file=sys.stderr)
            return 128 + getattr(stop, "signal_number", 2)
    return 0
