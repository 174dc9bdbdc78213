"""Training `utt-nano` from still photographs."""
