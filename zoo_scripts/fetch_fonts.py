"""Unpack the fonts that the zoo's picture models were trained and scored with. It needs Debian 12 and npm.

Usage: python zoo_scripts/fetch_fonts.py FOLDER

FOLDER gets train/, val/ and test/, which share no family. Nothing is installed.
"""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path


def unpack(package: str, version: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        if package.startswith("@"):
            subprocess.run(["npm", "pack", "--silent", f"{package}@{version}"], cwd=scratch, check=True)
            with tarfile.open(next(Path(scratch).iterdir())) as archive:
                archive.extractall(scratch, filter="data")
            for font in Path(scratch).rglob("*.ttf"):
                (folder / font.name).write_bytes(font.read_bytes())
        else:
            subprocess.run(["apt-get", "download", "-qq", f"{package}={version}"], cwd=scratch, check=True)
            subprocess.run(["dpkg-deb", "--extract", next(Path(scratch).iterdir()), folder], check=True)


if __name__ == "__main__":
    for line in Path(__file__).with_name("fonts.txt").read_text().splitlines()[1:]:
        part, package, version = line.split()
        unpack(package, version, Path(sys.argv[1]) / part)
