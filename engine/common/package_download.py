"""Downloads one file of a Python package with pip, which knows the user's index and proxy."""

import subprocess
import tempfile
from pathlib import Path

from engine.common.processes import build_module_command, set_parent_death_signal

_TIMEOUT_SECONDS = 600


def download_package(requirement: str, sha256: str, *pip_options: str) -> bytes:
    """Return the package's file. Raise `SubprocessError` if pip cannot get one with `sha256`.

    pip verifies the digest before it runs a source distribution's build script.
    """
    with tempfile.TemporaryDirectory() as directory:
        requirements_file = Path(directory, "requirements.txt")
        requirements_file.write_text(f"{requirement} --hash=sha256:{sha256}\n")
        output_directory = Path(directory, "output")
        arguments = "--requirement", str(requirements_file), "--dest", str(output_directory)
        subprocess.run(
            build_module_command(
                "pip", "download", "--no-deps", "--retries=1", *pip_options, *arguments
            ),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=_TIMEOUT_SECONDS,
            preexec_fn=set_parent_death_signal,
        )
        return next(output_directory.iterdir()).read_bytes()
