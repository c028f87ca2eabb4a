"""The dashboard on real terminals: a pseudo-terminal, and `ssh -t` inside tmux."""

import contextlib
import getpass
import os
import shlex
import signal
import subprocess
import sys

import pytest

from tests.support.servers import SshServer, require_programs
from tests.support.terminal import PseudoTerminal
from tests.support.workspace import wait_until

EXIT_TIMEOUT_SECONDS = 60
ESCAPE = b"\x1b"
CTRL_U = b"\x15"
TRUE_COLOR_SEQUENCE = b"38;2;"
INDEXED_COLOR_SEQUENCE = b"38;5;"


@pytest.mark.integration
def test_legacy_mouse_reports_and_invalid_utf8_are_ignored(fake_run, workspace):
    with PseudoTerminal(workspace.path) as terminal:
        terminal.wait_for_text("▶ control")
        # The second report contains "q", which would quit if it were parsed as a key.
        terminal.send_bytes(b"\x1b[MC\x850" + b"\x1b[M q\xc3" + b"\xff?")
        terminal.wait_for_text("─ Help")
        terminal.send_bytes(ESCAPE)
        terminal.wait_for_text("▶ control")
        assert terminal.process.poll() is None


@pytest.mark.integration
def test_quit_reports_that_live_run_continues(fake_run, workspace):
    with PseudoTerminal(workspace.path) as terminal:
        terminal.wait_for_text("▶ control")
        terminal.send_bytes(b"q")
        terminal.wait_for_text("The search faces-03 goes on.")
        assert terminal.process.wait(EXIT_TIMEOUT_SECONDS) == 0


@pytest.mark.integration
def test_keys_in_one_burst_are_handled_in_order(workspace):
    path_prefix = str(workspace.face_directory)[:-2].encode()
    with PseudoTerminal(workspace.path) as terminal:
        terminal.wait_for_text("Welcome")
        # Open the form, type a name, complete the path, and deselect the first device.
        terminal.send_bytes(b"n" + b"one\t" + CTRL_U + path_prefix + b"\t\t ")
        terminal.wait_for_text("[ ] here:cpu0")
        terminal.wait_for_text("7 people")
        assert "Name        one " in terminal.text


@pytest.mark.integration
@pytest.mark.parametrize(
    ("term", "unsupported_sequence"),
    [("xterm-256color", TRUE_COLOR_SEQUENCE), ("xterm", INDEXED_COLOR_SEQUENCE)],
)
def test_output_uses_only_colors_of_term(fake_run, workspace, term, unsupported_sequence):
    with PseudoTerminal(workspace.path, env={"TERM": term}) as terminal:
        terminal.wait_for_text("▶ control")
        terminal.send_bytes(b"\r")
        terminal.wait_for_text("val accuracy, last epoch")
        assert unsupported_sequence not in terminal.received_bytes


@pytest.mark.integration
def test_dashboard_survives_extreme_resizes(fake_run, workspace):
    with PseudoTerminal(workspace.path) as terminal:
        terminal.wait_for_text("▶ control")
        terminal.send_bytes(b"\r")
        terminal.wait_for_text("val accuracy, last epoch")
        for column_count, row_count in ((12, 4), (1, 1), (60, 20), (200, 60), (45, 45)):
            terminal.set_size(column_count, row_count)
            terminal.wait_for_new_bytes(b"\x1b[%d;1H" % row_count)  # a move to the last row
        for expected_text in ("server1", "[5,8,3]", "q quit"):
            terminal.wait_for_text(expected_text)
        assert terminal.process.poll() is None


@pytest.mark.integration
def test_hangup_ends_dashboard_even_if_sighup_is_ignored(fake_run, workspace):
    with PseudoTerminal(workspace.path, command_prefix=("env", "--ignore-signal=HUP")) as terminal:
        terminal.wait_for_text("▶ control")
        terminal.close_master()
        assert terminal.process.wait(EXIT_TIMEOUT_SECONDS) == -signal.SIGHUP


class TmuxServer(contextlib.AbstractContextManager):
    def __init__(self, socket_path):
        require_programs("tmux")
        self._base_command = ["tmux", "-u", "-S", socket_path, "-f", "/dev/null"]

    def __exit__(self, *exception_info):
        self._run_command("kill-server")

    def start_session(self, session_name, command):
        """Run `command` in a new 80×24 session, and return its pid."""
        options = ("-dP", "-F#{pane_pid}", "-x80", "-y24", "-s", session_name)
        return int(self._run_command("new-session", *options, *command))

    def send_keys(self, session_name, *keys):
        self._run_command("send-keys", "-t", session_name, *keys)

    def wait_for_text(self, session_name, expected):
        wait_until(lambda: expected in self._run_command("capture-pane", "-p", "-t", session_name))

    def _run_command(self, *arguments):
        command = [*self._base_command, *arguments]
        return subprocess.run(command, capture_output=True, text=True).stdout


def build_ssh_command(sshd, working_directory, *labtui_options):
    labtui_command = shlex.join([sys.executable, "-m", "labtui", *labtui_options])
    return [
        *("ssh", "-t", *sshd.create_settings("login")["ssh_options"], "-p", str(sshd.port)),
        f"{getpass.getuser()}@{sshd.address}",
        f"cd {working_directory} && {labtui_command}",
    ]


@pytest.mark.system
def test_run_survives_ssh_disconnect_and_reopens_from_another_directory(workspace, tmp_path):
    other_directory = tmp_path / "other"
    other_directory.mkdir()
    options = ("--set=train.epochs=5000", "--set=train.patience=0")
    with SshServer(tmp_path / "sshd") as sshd, TmuxServer(tmp_path / "tmux") as tmux:
        ssh_pid = tmux.start_session("first", build_ssh_command(sshd, workspace.path, *options))
        tmux.wait_for_text("first", "Welcome")
        tmux.send_keys("first", "n")
        tmux.wait_for_text("first", "7 people")
        tmux.send_keys("first", "remote", "Enter")
        tmux.wait_for_text("first", "▶ base")
        controller_pid = workspace.read_run("remote").pid
        (dashboard_process,) = workspace.find_processes(options[0])

        os.kill(ssh_pid, signal.SIGKILL)
        wait_until(lambda: dashboard_process not in workspace.find_processes())

        tmux.start_session("second", build_ssh_command(sshd, other_directory))
        tmux.wait_for_text("second", "remote · running")
        assert workspace.read_run("remote").pid == controller_pid
