"""Real servers on the loopback address, for `scale.py` and the tests.

As a program, it passes connections on to a port and holds each request back: python services.py PORT SECONDS
"""

import asyncio
import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

HOST = "127.0.0.1"
KEY, SECRET = "lookalike", "a-secret-for-this-server-alone"


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


@contextlib.contextmanager
def running(command: list[object], is_ready: Callable[[], object], **options: object) -> Iterator[None]:
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options) as process,
    ):
        try:
            for _ in range(1200):
                with contextlib.suppress(Exception):
                    is_ready()
                    break
                if process.poll() is not None:
                    log.seek(0)
                    raise RuntimeError(log.read().decode())
                time.sleep(0.1)
            yield
        finally:
            process.kill()


def s3_environment(port: int) -> dict[str, str]:
    keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_DEFAULT_REGION": "us-east-1"}
    return keys | {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": HOST,
        "no_proxy": HOST,
    }


@contextlib.contextmanager
def s3_server() -> Iterator[tuple[int, object]]:
    """SeaweedFS with the bucket `shop`: its port, and an fsspec file system."""
    import s3fs

    port, *others = free_ports(8)
    files = s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=f"http://{HOST}:{port}", use_listings_cache=False)
    with tempfile.TemporaryDirectory() as folder:
        user = {
            "name": KEY,
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        Path(folder, "users.json").write_text(json.dumps({"identities": [user]}))
        names = (
            "s3.port.grpc",
            *(f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")),
        )
        command = ["weed", "server", "-s3", f"-dir={folder}", f"-ip={HOST}", f"-ip.bind={HOST}", f"-s3.port={port}"]
        command += [
            f"-s3.config={folder}/users.json",
            "-master.volumeSizeLimitMB=256",
            "-volume.max=32",
            "-master.raftHashicorp",
            "-master.telemetry=false",
            "-s3.port.iceberg=0",
        ]
        command += [f"-{name}={number}" for name, number in zip(names, others, strict=True)]

        def is_ready() -> None:
            socket.create_connection((HOST, port)).close()
            files.makedirs("shop", exist_ok=True)
            files.pipe_file("shop/.ready", b"1")

        with running(command, is_ready, cwd=folder):
            yield port, files


@contextlib.contextmanager
def postgres_server() -> Iterator[str]:
    """Its address. PostgreSQL does not run as root."""
    import psycopg

    (port,), user = free_ports(1), "nobody" if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        subprocess.run(
            ["initdb", "--no-sync", "--username=shop", "--auth=trust", folder],
            user=user,
            cwd=folder,
            check=True,
            capture_output=True,
        )
        address = f"postgresql://shop@{HOST}:{port}/postgres"
        command = ["postgres", "-D", folder, "-h", HOST, "-p", port, "-k", folder, "-F"]
        with running(command, lambda: psycopg.connect(address).close(), user=user, cwd=folder):
            yield address


@contextlib.contextmanager
def slowed(port: int, seconds: float) -> Iterator[int]:
    """Another port for the same server, where each answer comes so much later."""
    with subprocess.Popen([sys.executable, __file__, str(port), str(seconds)], stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


async def _hold_back(port: int, seconds: float) -> None:
    async def pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, pause: float) -> None:
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while content := await reader.read(2**20):
                if pause:
                    await asyncio.sleep(pause)
                writer.write(content)
                await writer.drain()

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers, requests = await asyncio.open_connection(HOST, port, limit=2**20)
        await asyncio.gather(pipe(reader, requests, seconds), pipe(answers, writer, 0))

    server = await asyncio.start_server(connect, HOST, 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_hold_back(int(sys.argv[1]), float(sys.argv[2])))
