"""Builds a wheel of the running package to include in a logged model, because no package index hosts it.

MLflow's `code_paths` prepends the model's copy to `sys.path`, where it shadows the installed package, and
`pip install -r requirements.txt` would not install it.
"""

import base64
import hashlib
import zipfile
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

from satisfaction_spark.core.release import RELEASE

_PACKAGE = __name__.partition(".")[0]
WHEEL_NAME = f"{_PACKAGE}-{RELEASE}-py3-none-any.whl"
_WHEEL_METADATA = b"Wheel-Version: 1.0\nGenerator: satisfaction\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_wheel(directory: Path) -> None:
    """Write the wheel to `directory`. It declares no dependencies, because each model lists its own requirements."""
    dist_info = f"{_PACKAGE}-{RELEASE}.dist-info"
    files = dict(_read_files(resources.files(_PACKAGE), _PACKAGE))
    files[f"{dist_info}/METADATA"] = f"Metadata-Version: 2.1\nName: {_PACKAGE}\nVersion: {RELEASE}\n".encode()
    files[f"{dist_info}/WHEEL"] = _WHEEL_METADATA
    directory.mkdir()
    with zipfile.ZipFile(directory / WHEEL_NAME, "w", zipfile.ZIP_DEFLATED) as wheel:
        record_lines = []
        for name, content in files.items():
            wheel.writestr(name, content)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
            record_lines.append(f"{name},sha256={digest},{len(content)}\n")
        wheel.writestr(f"{dist_info}/RECORD", "".join([*record_lines, f"{dist_info}/RECORD,,\n"]))


def _read_files(entry: Traversable, name: str) -> Iterator[tuple[str, bytes]]:
    if entry.is_file():
        yield name, entry.read_bytes()
    elif entry.name != "__pycache__":
        for child in entry.iterdir():
            yield from _read_files(child, f"{name}/{child.name}")
