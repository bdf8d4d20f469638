"""Runs a program as a child that others can't tell from this process: same streams, signals and exit status."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

if sys.platform == "win32":

    def start(command: Sequence[str], variables: Mapping[str, str]) -> subprocess.Popen[bytes]:
        for number in (signal.SIGINT, signal.SIGBREAK):  # the console sends them to the program too
            signal.signal(number, lambda *_: None)
        return subprocess.Popen(command, env=variables, close_fds=False)

    def wait_for(program: subprocess.Popen[bytes]) -> int:
        return program.wait()

    def mirror_exit(status: int) -> int:
        return status - (1 << 32) if status >= 1 << 31 else status

else:
    import resource

    from ortkit.run import signals
    from ortkit.util.signals import parent_death_hook

    def start(command: Sequence[str], variables: Mapping[str, str]) -> subprocess.Popen[bytes]:
        die_with_parent, restore_signals = parent_death_hook(), signals.block()

        def in_child() -> None:
            if die_with_parent:
                die_with_parent()  # SIGKILL is the one signal that can't be passed on
            restore_signals()

        program = subprocess.Popen(command, env=variables, close_fds=False, preexec_fn=in_child)
        with open(os.devnull, "r+b") as nothing:  # a pipe ends when the program closes it
            for stream in filter(None, (sys.stdin, sys.stdout)):
                os.dup2(nothing.fileno(), stream.fileno())
        return program

    def wait_for(program: subprocess.Popen[bytes]) -> int:
        status = program.returncode = signals.wait_for(program.pid)
        return status

    def mirror_exit(status: int) -> int:
        """Dies of the signal that the program died of, as a shell's loop only stops for that."""
        if status >= 0:
            return status
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)
        return 128 - status  # a container's first process is immune
