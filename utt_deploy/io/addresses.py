"""Names of cameras and streams, and how to speak of one without giving its password away."""

import re
from pathlib import Path

# With one slash too, since a mistyped URL has a password all the same.
URL = re.compile(r"([a-z][a-z0-9+.-]+):/+(.*)", re.IGNORECASE | re.DOTALL)
WEBCAM = re.compile(r"(?:/dev/video)?([0-9]{1,2})")


def is_address(source: str | Path) -> bool:
    """Whether this names a stream or a camera. A file or folder called 0 goes before camera 0."""
    text = str(source)
    is_stored = text.isdigit() and Path(text).exists()
    return bool(URL.match(text) or (WEBCAM.fullmatch(text) and not is_stored))


def shown(source: str | Path) -> str:
    """A URL is cut to its scheme and host, since cameras take passwords in every other part."""
    url = URL.match(str(source))
    if not url:
        return f"camera {source}" if is_address(source) else str(source)
    scheme, rest = url.groups()
    before, _, after = rest.rpartition("@")
    # After a key=, the @ may be inside a password, and what follows it too.
    host = re.match(r"([\w.-]+|\[[\w:]+\])(:\d+)?(?=[/?#]|$)", "" if "=" in before else after)
    return f"{scheme}://{host[0] if host else '...'}"


def without_passwords(message: str, arguments: list[str]) -> str:
    """For a message that may quote a command's arguments."""
    for argument in sorted(arguments, key=len, reverse=True):
        if url := URL.search(argument):
            # A path loses one of the two slashes.
            for form in (url[0], repr(url[0])[1:-1], str(Path(url[0]))):
                message = message.replace(form, shown(url[0]))
    return message
