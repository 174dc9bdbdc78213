"""The device, the precision, and the other processes that `torchrun` started."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import torch
from torch import distributed, nn

from utt_deploy.errors import BackendError

HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Machine:
    device: torch.device
    precision: str
    rank: int
    processes: int

    def autocast(self) -> AbstractContextManager:
        half = HALF_TYPES.get(self.precision)
        return torch.autocast(self.device.type, half, enabled=half is not None)

    def share(self, module: nn.Module) -> nn.Module:
        """The module, with its gradients averaged over all processes."""
        if self.processes == 1:
            return module
        # SOT and MOT batches each leave some weights unused.
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)


@contextmanager
def open_machine(device: str, precision: str) -> Iterator[Machine]:
    """Both may be "auto": a GPU if there is one, and mixed precision on it."""
    has_gpu = torch.cuda.is_available()
    if device == "cuda" and not has_gpu:
        raise BackendError("PyTorch finds no CUDA device")
    place, usual_precision = torch.device("cpu"), "fp32"
    if has_gpu and device != "cpu":
        place = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(place)
        usual_precision = "bf16" if torch.cuda.is_bf16_supported(False) else "fp16"
    # Weights that decay towards zero would otherwise slow a CPU several times over.
    torch.set_flush_denormal(True)
    rank, processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if processes > 1:
        distributed.init_process_group("nccl" if place.type == "cuda" else "gloo")
    try:
        yield Machine(place, usual_precision if precision == "auto" else precision, rank, processes)
    finally:
        torch.set_flush_denormal(False)
        if processes > 1:
            distributed.destroy_process_group()
