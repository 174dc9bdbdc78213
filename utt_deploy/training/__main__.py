"""`python -m utt_deploy.training STILLS OUT` trains `utt-nano`."""

import argparse
import logging
from pathlib import Path

import cv2
import torch

from utt_deploy.training.loop import train

parser = argparse.ArgumentParser(prog="python -m utt_deploy.training", description=__doc__)
parser.add_argument("stills", type=Path, help="folder with annotations.json and tars of photos")
parser.add_argument("out", type=Path, help="folder for checkpoints; a run found there is resumed")
parser.add_argument("--steps", type=int, default=14_000)
parser.add_argument("--threads", type=int, default=1)
arguments = parser.parse_args()
logging.basicConfig(format="%(asctime)s %(message)s")
logging.getLogger("utt_deploy").setLevel(logging.INFO)
torch.set_num_threads(arguments.threads)
# Weights that decay towards zero would otherwise slow the CPU several times over.
torch.set_flush_denormal(True)
cv2.setNumThreads(0)
print(train(arguments.stills, arguments.out, steps=arguments.steps))
