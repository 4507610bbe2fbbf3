"""A Python that has imported torch already, for the tests that start real processes. Importing takes each ten seconds.

`serve` imports the libraries once, and forks for each call of the program that it writes. That program stands in for
the fork: it hands over its arguments, environment and streams, passes signals on, and takes the fork with it if killed.
"""

import gc
import json
import os
import runpy
import signal
import socket
import sys
import threading
import traceback

LIBRARIES = "torch._dynamo", "torchvision", "torchmetrics", "timm", "numba", "scipy.stats", "matplotlib.figure"
SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGUSR2


def serve(folder):
    program, listener = os.path.join(folder, "python"), socket.socket(socket.AF_UNIX)
    listener.bind(os.path.join(folder, "socket"))
    listener.listen()
    with open(program, "w") as file:
        file.write(f'#!/bin/sh\nexec "{sys.executable}" -I -S "{__file__}" call "{folder}" "$@"\n')
    os.chmod(program, 0o700)
    print(program, flush=True)
    for name in (*LIBRARIES, "shortcuts"):
        __import__(name)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        caller, _ = listener.accept()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            sys.executable = program
            _become(caller)
        caller.close()


def _become(caller):
    _, streams, *_ = socket.recv_fds(caller, 1, 3)
    arguments, cwd, environment = json.loads(caller.makefile().readline())
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    caller.sendall(b"%d\n" % os.getpid())
    threading.Thread(target=lambda: caller.recv(1) or os._exit(1), daemon=True).start()
    first, *others = arguments[arguments[0] == "-u" :]
    own = cwd if first == "-m" else os.path.dirname(os.path.abspath(first))
    sys.path[:1] = [own, *filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))]
    sys.argv, status = others if first == "-m" else [first, *others], 0
    try:
        if first == "-m":
            runpy.run_module(others[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(first, run_name="__main__")
    except SystemExit as end:
        status = end.code if isinstance(end.code, int | None) else print(end.code, file=sys.stderr) or 1
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    caller.sendall(b"%d\n" % (status or 0))
    os._exit(0)


def call(folder, *arguments):
    server = socket.socket(socket.AF_UNIX)
    server.connect(os.path.join(folder, "socket"))
    socket.send_fds(server, [b"."], [0, 1, 2])
    server.sendall(json.dumps([arguments, os.getcwd(), dict(os.environ)]).encode() + b"\n")
    answers = server.makefile()
    fork = int(answers.readline())
    for number in SIGNALS:
        signal.signal(number, lambda number, _: os.kill(fork, number))
    sys.exit(int(answers.readline() or 1))


if __name__ == "__main__":
    {"serve": serve, "call": call}[sys.argv[1]](*sys.argv[2:])
