"""Unpack the fonts that the zoo's picture models were trained and scored with. It needs Debian 12's apt.

Usage: python zoo_scripts/fetch_fonts.py FOLDER

FOLDER gets train/, val/ and test/, which share no family. Nothing is installed.
"""

import subprocess
import sys
import tempfile
from pathlib import Path


def main(folder: Path) -> None:
    pins = [line.split() for line in Path(__file__).with_name("fonts.txt").read_text().splitlines()[1:]]
    with tempfile.TemporaryDirectory() as packages:
        wanted = [f"{package}={version}" for _, package, version in pins]
        subprocess.run(["apt-get", "download", "-qq", *wanted], cwd=packages, check=True)
        for part, package, _ in pins:
            (folder / part).mkdir(parents=True, exist_ok=True)
            (archive,) = Path(packages).glob(f"{package}_*.deb")
            subprocess.run(["dpkg-deb", "--extract", archive, folder / part], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
