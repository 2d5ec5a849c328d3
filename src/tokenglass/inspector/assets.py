"""The page's own files."""

from functools import cache
from pathlib import Path

WEB = Path(__file__).parent / "web"
# Stated here, because on Windows the registry may call a script text/plain.
KINDS = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# Trusted Types make the browser refuse innerHTML and its kin, so no text can become markup.
POLICY = "default-src 'none'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"


@cache
def assets() -> dict[str, str]:
    """Return the files by their paths in `web`, so that no request reaches the file system."""
    found = (path for path in WEB.rglob("*") if path.suffix in KINDS)
    return {path.relative_to(WEB).as_posix(): path.read_text(encoding="utf-8") for path in found}
