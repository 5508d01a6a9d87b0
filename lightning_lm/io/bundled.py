"""The folders that sit beside the package in a checkout, and inside it in a wheel."""

from pathlib import Path


def bundled(name: str) -> Path:
    package = Path(__file__).resolve().parents[1]
    return package / name if (package / name / "__init__.py").exists() else package.parent / name
