"""Training in several processes, one a GPU. Run as a module, this file is one of them.

They are plain subprocesses: `multiprocessing` would run the caller's script again in each.
"""

import logging
import os
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from pathlib import Path

import torch
from torch import distributed

from hemil.device import is_out_of_memory, pick_device
from hemil.encode.simsiam.run import Run
from hemil.encode.simsiam.training import train
from hemil.errors import HemilError
from hemil.store import write_text

logger = logging.getLogger(__name__)

_RUN, _ERROR, _NO_ROOM, _MEETING = "run.json", "error.txt", "no-room.txt", "meeting"


def train_in_processes(run: Run, n_processes: int, threads: int) -> None:
    """Start the processes and pass on what they log. If one fails, end the others and raise."""
    loopback = socket.if_indextoname(1)
    environment = {
        # They share one machine, so they need listen on no outside address.
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        **os.environ,
        "OMP_NUM_THREADS": str(max(1, threads // n_processes)),
        "PYTHONIOENCODING": "utf-8",
    }
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hemil-")))
        write_text(folder / _RUN, run.model_dump_json())
        relays = stack.enter_context(ThreadPoolExecutor(n_processes))
        endings = {}
        for rank in range(n_processes):
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(folder), str(rank), str(n_processes)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="backslashreplace",
                env=environment,
            )
            stack.callback(process.kill)
            endings[relays.submit(_relay, process)] = rank
        for ending in as_completed(endings):
            if status := ending.result():
                if (folder / _NO_ROOM).exists():
                    raise torch.OutOfMemoryError((folder / _NO_ROOM).read_text(encoding="utf-8"))
                if (folder / _ERROR).exists():
                    raise HemilError((folder / _ERROR).read_text(encoding="utf-8"))
                raise RuntimeError(
                    f"Pretraining process {endings[ending]} ended with status {status}. "
                    "What it printed is in the log."
                )


def _relay(process: subprocess.Popen[str]) -> int:
    with process:
        for line in process.stdout or ():
            logger.info(line.rstrip())
        return process.wait()


def _end_with_parent() -> None:
    """Standard input closes even if the parent is killed. An orphan would hold on to its GPU."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _work(folder: Path, rank: int, n_processes: int) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("hemil").setLevel(logging.INFO if rank == 0 else logging.ERROR)
    device = pick_device()
    if device.type == "cuda":
        device = torch.device("cuda", rank)
        torch.cuda.set_device(device)
    distributed.init_process_group(
        "nccl" if device.type == "cuda" else "gloo",
        store=distributed.FileStore(str(folder / _MEETING), n_processes),
        rank=rank,
        world_size=n_processes,
    )
    try:
        train(Run.model_validate_json((folder / _RUN).read_bytes()), device)
    except Exception as error:
        if not isinstance(error, HemilError) and not is_out_of_memory(error):
            raise
        write_text(folder / (_ERROR if isinstance(error, HemilError) else _NO_ROOM), str(error))
        # At once: an orderly exit would wait for processes that are themselves waiting.
        os._exit(1)
    distributed.destroy_process_group()


if __name__ == "__main__":
    _work(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
