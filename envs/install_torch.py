"""Install the pinned torch in the build that suits this machine, with the Python that runs this.

`TORCH` chooses another: cpu, cu126, cu130, rocm7.2, or pypi. `TORCH_INDEX` names a mirror.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "src"))

from hemil import hardware


def is_gpu_cluster() -> bool:
    """A login node has no GPU of its own."""
    query = ["sinfo", "--noheader", "--format=%G"]
    return bool(shutil.which("sinfo")) and (
        b"gpu" in subprocess.run(query, capture_output=True, check=False).stdout
    )


def install(build: str, versions: dict[str, str]) -> bool:
    print(
        f"Installing torch's {build} build. `make install TORCH=...` chooses another.", flush=True
    )
    arguments = hardware.pip_arguments(build, versions)
    quick = ["--retries", "1", "--timeout", "15"]
    pip = subprocess.run([sys.executable, "-m", "pip", *arguments, *quick], check=False)
    return pip.returncode == 0


def main() -> str | None:
    """Return why it failed. Where nothing is installed here, the next step takes PyPI's build."""
    pins = Path(__file__).with_name("constraints.txt").read_text()
    versions = dict(re.findall(r"^(torch|torchvision)==(\S+)", pins, re.MULTILINE))
    chosen = os.environ.get("TORCH")
    installed = hardware.installed_version("torch").partition("+")[0]
    if (
        chosen == "pypi"
        or sys.platform != "linux"
        or (not chosen and installed == versions["torch"])
    ):
        return None
    cards = [] if chosen else hardware.find_cards()
    if chosen or cards:
        build = chosen or hardware.suitable_build(cards)
        if build is None:
            return f"No build of torch suits {cards[0].name} and its driver. Try TORCH=cpu."
        if (build == hardware.PYPI_BUILD and not installed) or install(build, versions):
            return None
        return f"torch's {build} build could not be installed. TORCH_INDEX names a mirror."
    if not install(hardware.WIDEST_BUILD if is_gpu_cluster() else "cpu", versions):
        print("That build is out of reach, so PyPI's is taken. It is large, but runs on a CPU.")
    return None


if __name__ == "__main__":
    sys.exit(main())
