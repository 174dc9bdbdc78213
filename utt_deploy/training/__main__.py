"""`python -m utt_deploy.training` is `utt-train`, in the form that `torchrun` can start."""

import sys

from utt_deploy.cli.train import main

sys.exit(main())
