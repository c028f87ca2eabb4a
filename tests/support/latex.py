"""Compiles LaTeX with a real engine, and reads PDF files."""

import shutil
import subprocess

import pytest


def run_program(*arguments, **options):
    """Return the program's output. Skip the test if it is not installed."""
    if not shutil.which(arguments[0]):
        pytest.skip(f"{arguments[0]} is not installed")
    process = subprocess.run(arguments, capture_output=True, errors="replace", **options)
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr
    return process.stdout


def compile_tables(directory, tables, engine="pdflatex"):
    """Typeset the LaTeX sources `tables` with only booktabs. Return the PDF's text and the log."""
    inputs = []
    for index, source in enumerate(tables):
        (directory / f"table{index}.tex").write_bytes(source)
        inputs.append(rf"\noindent\input{{table{index}}}\par\bigskip")
    (directory / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}"
        r"\setlength{\textwidth}{7in}\setlength{\oddsidemargin}{-0.25in}"
        rf"\begin{{document}}{''.join(inputs)}\end{{document}}"
    )
    run_program(engine, "-no-shell-escape", "-interaction=nonstopmode", "paper", cwd=directory)
    text = run_program("pdftotext", "-layout", directory / "paper.pdf", "-")
    return text, (directory / "paper.log").read_text(errors="replace")
