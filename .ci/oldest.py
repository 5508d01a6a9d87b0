"""Prints each dependency of pyproject.toml at its lower bound, as a requirements file."""

import re
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    for requirement in project["dependencies"] + extras["datasets"] + extras["parquet"]:
        print(re.sub(r">=([^,;]+)[^;]*", r"==\1", requirement, count=1))  # a marker stays
