"""A real sshd, network namespace and Slurm cluster, run from temporary directories."""

import contextlib
import getpass
import json
import os
import shutil
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import psutil
import pytest

from engine.common.files import create_private_directory
from engine.common.version import SOURCE_ROOT, get_engine_version
from tests.support.workspace import wait_until

FORWARDED_VARIABLES = "LABTUI_TEST_WORKSPACE FAKE_NVML PYTHONPATH PIP_* SLURM_CONF CC"
UNKNOWN_USER_ID = 54321


def require_programs(*programs, root=False):
    path = f"{os.environ['PATH']}:/usr/sbin"
    missing = [program for program in programs if not shutil.which(program, path=path)]
    if missing:
        pytest.skip(f"needs {', '.join(missing)}")
    if root and os.geteuid():
        pytest.skip("needs root")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def format_servers(*servers):
    def format_table(server):
        return "".join(f"{key} = {json.dumps(value)}\n" for key, value in server.items() if value)

    return "".join(f"[[servers]]\n{format_table(server)}" for server in servers)


def link_kernel_cache(workdir):
    """Give a server this checkout's numba cache, which saves it 17 s of compilation."""
    package_path = Path("engine/kernels/cpu")
    remote_path = workdir
    for name in (".", "code", get_engine_version(), *package_path.parts):
        remote_path = create_private_directory(remote_path / name)
    cache_path = SOURCE_ROOT / package_path / "__pycache__"
    cache_path.mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (remote_path / "__pycache__").symlink_to(cache_path)


def kill_process_tree(pid):
    with contextlib.suppress(psutil.Error):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                process.kill()


class SshServer(contextlib.AbstractContextManager):
    """Its logins print a banner and rc-file output, and have their own $HOME."""

    def __init__(self, directory, address="127.0.0.1", command_prefix=()):
        require_programs("sshd", "ssh", "rsync")
        self.directory = directory
        self.address = address
        self.port = find_free_port()
        self._command_prefix = command_prefix
        self.login_directory = directory / "home"
        self.login_directory.mkdir(parents=True)
        for key in ("host_key", "key", "wrong_key"):
            subprocess.run(
                ["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", directory / key], check=True
            )
        host_key = (directory / "host_key.pub").read_text()
        (directory / "known_hosts").write_text(f"[{address}]:{self.port} {host_key}")
        (directory / "banner").write_text("Authorised users only\n")
        (directory / "login").write_text(
            "printf 'Welcome!\\nNo newline here'\nexec sh -c \"$SSH_ORIGINAL_COMMAND\""
        )
        (directory / "config").write_text(
            f"ListenAddress {address}:{self.port}\nHostKey {directory}/host_key\nPidFile none\n"
            f"AuthorizedKeysFile {directory}/key.pub\nStrictModes no\nPasswordAuthentication no\n"
            f"Banner {directory}/banner\nForceCommand sh {directory}/login\n"
            f"SetEnv HOME={self.login_directory}\n"  # also keeps the real user's rc files out of it
            f"AcceptEnv {FORWARDED_VARIABLES}\n"
        )
        self.start()

    def __exit__(self, *error):
        self.stop()

    def start(self):
        with contextlib.suppress(PermissionError):
            os.makedirs("/run/sshd", exist_ok=True)  # noqa: PTH103
        sshd = [
            "/usr/sbin/sshd",
            "-D",
            "-f",
            self.directory / "config",
            "-E",
            self.directory / "log",
        ]
        self._process = subprocess.Popen([*self._command_prefix, *sshd])

        def is_listening():
            with socket.socket() as probe:
                return probe.connect_ex((self.address, self.port)) == 0

        wait_until(is_listening, timeout_seconds=20)

    def stop(self):
        """Kill sshd and its connections, but not their commands, which must exit by themselves."""
        with contextlib.suppress(psutil.Error):
            daemon = psutil.Process(self._process.pid)
            for process in [daemon, *daemon.children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    if process.name().startswith("sshd"):
                        process.kill()
        self._process.wait()

    def create_settings(self, name, *, key="key", known_hosts="known_hosts", **overrides):
        options = [
            *("-F", "/dev/null", "-i", str(self.directory / key), "-oIdentitiesOnly=yes"),
            f"-oUserKnownHostsFile={self.directory / known_hosts}",
            f"-oSendEnv={FORWARDED_VARIABLES}",
        ]
        return {
            "name": name,
            "ssh": f"-p {self.port} {getpass.getuser()}@{self.address}",
            "ssh_options": options,
            "python": sys.executable,
            "workdir": f'~/{name}\'s "work" $path*',
            "devices": ["cpu"],
        } | overrides

    def create_training_server(self, name, **overrides):
        """Return the settings of a server whose CPU kernels are already compiled."""
        server = self.create_settings(name, **overrides)
        link_kernel_cache(self.get_workdir(server))
        return server

    def get_workdir(self, server):
        return self.login_directory / server["workdir"].removeprefix("~/")


class NetworkNamespace(contextlib.AbstractContextManager):
    """A second network stack, joined to this one by a veth pair."""

    def __init__(self):
        require_programs("ip", root=True)
        self.name = f"lt{uuid.uuid4().hex[:6]}"
        subnet = f"10.213.{os.getpid() % 250}"
        self.address = f"{subnet}.2"
        self.command_prefix = "ip", "netns", "exec", self.name
        self._run_ip("netns", "add", self.name)
        self._run_ip("link", "add", self.name, "type", "veth", "peer", "peer0", "netns", self.name)
        self._run_ip("address", "add", f"{subnet}.1/30", "dev", self.name)
        self._run_ip("link", "set", self.name, "up")
        self._run_ip_inside("address", "add", f"{self.address}/30", "dev", "peer0")
        for link in ("lo", "peer0"):
            self._run_ip_inside("link", "set", link, "up")
        self._host_address = f"{subnet}.1"

    def __exit__(self, *error):
        self._run_ip("link", "delete", self.name)
        self._run_ip("netns", "delete", self.name)

    def _run_ip_inside(self, *arguments):
        self._run_ip("-n", self.name, *arguments)

    def set_partitioned(self, is_partitioned):
        """Send each side's packets to an unused MAC address, so that no error comes back."""
        for run_ip, address, link in (
            (self._run_ip, self.address, self.name),
            (self._run_ip_inside, self._host_address, "peer0"),
        ):
            if is_partitioned:
                run_ip("neighbour", "replace", address, "lladdr", "02:00:00:00:00:01", "dev", link)
            else:
                run_ip("neighbour", "delete", address, "dev", link)

    def _run_ip(self, *arguments):
        subprocess.run(["ip", *arguments], check=True)


class SlurmCluster(contextlib.AbstractContextManager):
    """One node in the partition `lab`. It claims CPUs, and GPUs that are ordinary device files."""

    CORE_COUNT = 8

    def __init__(self, directory):
        require_programs("munged", "slurmctld", "slurmd", "srun", root=True)
        directory.mkdir(parents=True)
        key = directory / "munge.key"
        munge = directory / "munge"
        key.write_bytes(os.urandom(128))
        key.chmod(0o400)
        self.env = {"SLURM_CONF": str(directory / "slurm.conf")}
        for index in range(2):
            (directory / f"gpu{index}").symlink_to(("/dev/null", "/dev/zero")[index])
        (directory / "gres.conf").write_text(f"Name=gpu File={directory}/gpu[0-1]\n")
        node = f"NodeHostname={socket.gethostname()} NodeAddr=127.0.0.1"
        (directory / "slurm.conf").write_text(
            f"""
            ClusterName=test
            SlurmctldHost={socket.gethostname().partition(".")[0]}(127.0.0.1)
            SlurmctldPort={find_free_port()}
            SlurmdPort={find_free_port()}
            CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
            AuthInfo=socket={munge}
            ProctrackType=proctrack/linuxproc
            TaskPlugin=task/none
            MpiDefault=none
            SelectType=select/cons_tres
            SelectTypeParameters=CR_CPU
            SchedulerParameters=sched_interval=1,sched_min_interval=0
            SlurmdParameters=config_overrides
            ReturnToService=2
            StateSaveLocation={directory}/state
            SlurmdSpoolDir={directory}/spool
            SlurmctldPidFile={directory}/slurmctld.pid
            SlurmdPidFile={directory}/slurmd.pid
            GresTypes=gpu
            NodeName=node {node} CPUs={self.CORE_COUNT} Gres=gpu:2
            PartitionName=lab Nodes=node Default=YES State=UP
            """
        )
        self._daemons = []
        files = f"--key-file={key}", f"--socket={munge}", f"--pid-file={directory}/munge.pid"
        self._start_daemon(
            "munged", "--foreground", "--force", *files, f"--seed-file={directory}/seed"
        )
        wait_until(munge.exists, timeout_seconds=20)
        self._start_daemon("slurmctld", "-D")
        self._start_daemon("slurmd", "-D", "-N", "node")
        wait_until(
            lambda: self.run_command("sinfo", "--noheader", "--format=%T") == ["idle"],
            timeout_seconds=40,
        )

    def __exit__(self, *error):
        for daemon in self._daemons:
            kill_process_tree(daemon.pid)
            daemon.wait()

    def run_command(self, *command):
        result = subprocess.run(command, env=os.environ | self.env, capture_output=True, text=True)
        return result.stdout.split()

    def list_jobs(self, state="RUNNING,PENDING"):
        return self.run_command("squeue", "--noheader", "--format=%i", f"--states={state}")

    def _start_daemon(self, daemon, *arguments):
        self._daemons.append(
            subprocess.Popen([f"/usr/sbin/{daemon}", *arguments], env=os.environ | self.env)
        )


def create_unknown_user_prefix():
    """Return a command prefix that maps this user to a uid that has no password entry."""
    require_programs("unshare", root=True)
    unset_options = [f"-u{name}" for name in ("LOGNAME", "USER", "LNAME", "USERNAME")]
    return ["unshare", f"--map-user={UNKNOWN_USER_ID}", "env", *unset_options]
