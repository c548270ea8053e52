"""Checks of the installation and the machine. They run even if a dependency is broken."""

import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib import metadata

from packaging.requirements import Requirement

from hedgerow.common.text import plural
from hedgerow.doctor.findings import Finding
from hedgerow.doctor.trial import PI_TORCH, trial

LEAST_MEMORY = 500e6
REINSTALL = "run `pip install .` in Hedgerow's checkout"


def python() -> Finding:
    """Whether Python is a 64-bit build."""
    if sys.maxsize < 2**32:
        return Finding("fault", "python", "it is 32-bit, and torch is not; install a 64-bit system")
    return Finding("ok", "python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")


def packages() -> Finding:
    """Whether every dependency is installed, in a version that Hedgerow allows."""
    wanted = (Requirement(text) for text in metadata.requires("hedgerow") or ())
    needed = (need for need in wanted if not need.marker or need.marker.evaluate({"extra": ""}))
    if unmet := [text for need in needed if (text := _unmet(need))]:
        return Finding("fault", "packages", f"{', and '.join(unmet)}; {REINSTALL}")
    return Finding(
        "ok", "packages", f"hedgerow {metadata.version('hedgerow')}, flwr {metadata.version('flwr')}"
    )


def _unmet(need: Requirement) -> str | None:
    try:
        found = metadata.version(need.name)
    except metadata.PackageNotFoundError:
        return f"{need.name} is missing"
    return None if need.specifier.contains(found, prereleases=True) else f"{need.name} {found} is not {need}"


def torch() -> Finding:
    """Whether torch can train on this processor."""
    return trial("torch", _train_a_step, "install a torch and a torchvision that belong together")


def _train_a_step() -> Finding:
    import torch
    import torchvision  # noqa: F401  (it fails to load beside the wrong torch)

    # Some builds load, and die only in a convolution or a matrix product.
    layers = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.Flatten(), torch.nn.Linear(288, 10))
    layers(torch.ones(16, 3, 8, 8)).sum().backward()
    text, gpus = f"{torch.__version__} trains", torch.cuda.device_count()
    if torch.version.cuda and not gpus and platform.machine() == "aarch64":
        return Finding(
            "warning", "torch", f"{text}, but carries CUDA for no GPU; save space with `{PI_TORCH}`"
        )
    return Finding("ok", "torch", f"{text}, and sees {plural(gpus, 'GPU') if gpus else 'no GPU'}")


def memory() -> Finding:
    """Whether enough memory is free for a client."""
    try:
        import psutil
    except ImportError:
        return Finding("warning", "memory", f"it cannot be measured without psutil; {REINSTALL}")
    free = psutil.virtual_memory().available
    if free < LEAST_MEMORY:
        return Finding("warning", "memory", f"{free / 1e6:.0f} MB is free; stop other programs, or add swap")
    return Finding("ok", "memory", f"{free / 1e9:.1f} GB is free")


def clock() -> Iterator[Finding]:
    """Whether the clock is set from the network, where systemd can say."""
    if not shutil.which("timedatectl"):
        return
    asked = ["timedatectl", "show", "--property=NTPSynchronized", "--value"]
    answer = subprocess.run(asked, capture_output=True, text=True, check=False).stdout.strip()
    now = f"{datetime.now(UTC):%F %R} UTC"
    if answer == "yes":
        yield Finding("ok", "clock", f"{now}, set from the network")
    elif answer == "no":
        advice = "run `sudo timedatectl set-ntp true`"
        yield Finding("warning", "clock", f"{now}, not set from the network; {advice}")
