"""Getting models from the Hugging Face hub."""

from collections.abc import Iterator
from contextlib import contextmanager

from utt_deploy.errors import InputError, first_line

# The client's connect overflows on a wait of 25 days, which a setting may give for "no limit".
MAX_WAIT_SECONDS = 24 * 3600


@contextmanager
def downloading(failure: str) -> Iterator[None]:
    """Any error in the block becomes one line, which starts with `failure`."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_WAIT_SECONDS)
    try:
        yield
    except Exception as error:  # The hub client and each weight format raise their own kinds.
        # A failed download is named only by the cause.
        reasons = " ".join(first_line(one) for one in (error, error.__cause__) if one)
        raise InputError(f"{failure}: {reasons}") from error
