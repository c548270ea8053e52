"""Where torch computes, and on how many threads."""

import sys

from hedgerow.common.errors import SettingError


def prepare_torch(device: str, threads: int | None) -> None:
    """Set the threads of torch if it is in use, and make sure that `device` exists."""
    if device != "cpu":
        import torch

        if (torch.device(device).index or 0) >= (count := torch.cuda.device_count()):
            raise SettingError(
                f'device: torch sees {count} GPUs here, so "{device}" cannot be used; set "cpu"'
            )
        torch.backends.cudnn.deterministic = True  # or convolutions differ from run to run
    if threads and "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(threads)
