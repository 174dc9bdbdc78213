"""The child process that exports on first use: `python -m utt_deploy.export KIND SOURCE OUT`."""

import sys
from pathlib import Path

from utt_deploy.errors import BackendError, InputError, needs_extra

kind, source, out = sys.argv[1:]
try:
    with needs_extra("export", f"exporting {source}"):
        if kind == "detector":
            from utt_deploy.export.hub_detector import export_detector

            export_detector(source, Path(out))
        elif kind == "int8_detector":
            from utt_deploy.export.int8_detector import export_int8_detector

            export_int8_detector(Path(source), Path(out))
        else:
            from utt_deploy.export.tracker import export_bundle

            export_bundle(source, out)
except (InputError, BackendError, OSError) as error:
    print(error, file=sys.stderr)
    sys.exit(2 if isinstance(error, InputError) else 1)
