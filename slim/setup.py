"""Builds `lightning-lm-slim`: the same code without the zoo, and with only the packages of a chosen extra.

pip can add packages to a distribution, and cannot leave any out. All the lists are in ../pyproject.toml.
"""

import re
import tomllib
from itertools import chain
from pathlib import Path

from setuptools import find_packages, setup

config = tomllib.loads(Path("../pyproject.toml").read_text("utf-8"))
project, extras = config["project"], config["tool"]["lightning-lm"]["slim"]
requirements = list(chain(project["dependencies"], *project["optional-dependencies"].values()))


def with_bounds(names: list[str]) -> list[str]:
    """A package can have several requirements, each for some releases of Python."""
    return [each for each in requirements if re.split(r"[^\w.-]", each)[0] in names]


setup(
    name="lightning-lm-slim",
    version=project["version"],
    description="lightning-lm for serving its exports, or for its plugins alone",
    license_expression=project["license"],
    python_requires=project["requires-python"],
    extras_require={extra: with_bounds(names) for extra, names in extras.items()},
    entry_points={"console_scripts": [f"{name} = {target}" for name, target in project["scripts"].items()]},
    packages=[*find_packages("..", include=["lightning_lm*"]), "lightning_lm.conf"],
    package_dir={"lightning_lm": "../lightning_lm", "lightning_lm.conf": "../conf"},
    package_data={"": ["**/*.yaml", "py.typed"]},
)
