"""Imports modules, then forks for each `launcher.py` until stdin ends. Arguments: a listener's descriptor, modules."""

import atexit
import ctypes
import gc
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path


def reap(*_):
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def fork_for_each_launcher(listener):
    """Return in each child, with the descriptor of its connection."""
    signal.signal(signal.SIGCHLD, reap)
    while 0 not in select.select([0, listener], [], [])[0]:
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return connection.detach()
    os._exit(0)


def take_the_place_of(launcher):
    """Return the arguments for `python`."""
    connection = socket.socket(fileno=launcher)
    for descriptor, given in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(given, descriptor)
        os.close(given)
    size = int.from_bytes(connection.recv(4, socket.MSG_WAITALL))
    program, arguments, env, folder, umask, pid = marshal.loads(connection.recv(size, socket.MSG_WAITALL))
    connection.detach()  # It must stay open until this process has ended.
    # The old streams remember what kind of file they were on.
    sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", 1, errors="backslashreplace", closefd=False)
    if sys.platform == "linux":
        enter_the_namespaces_of(pid)
    sys.orig_argv = [program]
    os.environ.clear()
    os.environ.update(env)
    os.chdir(folder)
    os.umask(umask)
    os.setsid()
    threading.Thread(target=relay_signals_of, args=[launcher], daemon=True).start()
    return arguments


def enter_the_namespaces_of(pid):
    for kind in ("pid", "mnt", "user", "net"):
        theirs = Path(f"/proc/{pid}/ns/{kind}")
        if not theirs.samefile(f"/proc/self/ns/{kind}"):
            assert kind in ("user", "net"), "a forked program would be outside the sandbox"
            with theirs.open() as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0, f"cannot enter {theirs}"


def relay_signals_of(launcher):
    with suppress(OSError):
        while number := os.read(launcher, 1):
            os.kill(os.getpid(), number[0])
    os.kill(os.getpid(), signal.SIGKILL)


def run(arguments):
    """Return the exit status."""
    try:
        if arguments[0] == "-m":
            sys.argv = arguments[1:]
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            sys.argv = arguments
            runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as ended:
        if isinstance(ended.code, int | None):
            return ended.code or 0
        print(ended.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def main():
    gc.disable()
    for name in sys.argv[2:]:
        import_module(name)
    gc.freeze()
    gc.enable()
    with socket.socket(fileno=int(sys.argv[1])) as listener:
        launcher = fork_for_each_launcher(listener)
    status = run(take_the_place_of(launcher))
    # Python's own exit, but for freeing every module, which would copy most of the shared memory.
    threading._shutdown()
    atexit._run_exitfuncs()
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    os.write(launcher, bytes([status]))
    os._exit(status)


main()
