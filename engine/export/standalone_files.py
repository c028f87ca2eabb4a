"""The files with which an export runs by itself: its code, its requirements and its README."""

from pathlib import Path

import jinja2

import engine.pipeline
from engine.export.file_names import PACKAGE_DIRECTORY, README_FILE, REQUIREMENTS_FILE, SCRIPT_FILE
from engine.inference.model_card import ModelCard
from engine.pipeline.gallery import SHORTLIST_LENGTH

_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")


def create_standalone_files(card: ModelCard, has_verifier: bool) -> dict[str, bytes]:
    """Return the contents by relative path. The package is a verbatim copy of `engine.pipeline`."""
    source_directory = Path(engine.pipeline.__file__).parent
    files = {
        f"{PACKAGE_DIRECTORY}/{file.relative_to(source_directory).as_posix()}": file.read_bytes()
        for file in sorted(source_directory.rglob("*.py"))
    }
    readme_template = jinja2.Template(
        (_TEMPLATE_DIRECTORY / README_FILE).read_text("utf-8"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    readme = readme_template.render(
        card=card, has_verifier=has_verifier, shortlist_length=SHORTLIST_LENGTH
    )
    return files | {
        SCRIPT_FILE: (_TEMPLATE_DIRECTORY / f"{SCRIPT_FILE}.txt").read_bytes(),
        REQUIREMENTS_FILE: (_TEMPLATE_DIRECTORY / REQUIREMENTS_FILE).read_bytes(),
        README_FILE: readme.encode(),
    }
