"""Set up a private environment beside this file, then use it. Needs Python 3.11 or later and nothing else.

python3 bootstrap.py run "Why is the sky blue?"    any tokenglass command
python3 bootstrap.py test [pytest's arguments]     the tests
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
PYTEST = ["pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"]


def install(extras: str) -> None:
    """Does nothing unless pyproject.toml has changed, or the folder has moved, since the last time."""
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT)).hexdigest()
    stamp = ENVIRONMENT / f"installed{extras}"
    if PYTHON.exists() and stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing tokenglass{extras} into {ENVIRONMENT}. This happens once.", file=sys.stderr)
    try:
        if not (PYTHON.exists() and any(PYTHON.parent.glob("pip*"))):
            venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    except (OSError, subprocess.CalledProcessError, SystemExit):
        sys.exit(f"error: Cannot make {ENVIRONMENT}. Check that it is writable; on Debian, install python3-venv.")
    command = [str(PYTHON), "-m", "pip", "install", "--editable", f".{extras}"]
    done = subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        sys.exit(f"{done.stderr}\nerror: pip could not install tokenglass. Mend the cause above and try again.")
    for name in {"installed", stamp.name}:
        (ENVIRONMENT / name).write_text(wanted)


def main(arguments: list[str]) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"error: tokenglass needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    testing = arguments[:1] == ["test"]
    install("[dev]" if testing else "")
    if testing:
        os.chdir(ROOT)
    command = [str(PYTHON), "-P", "-m", *([*PYTEST, *arguments[1:]] if testing else ["tokenglass", *arguments])]
    if os.name == "nt":  # Windows has no true exec
        sys.exit(subprocess.call(command))
    os.execv(PYTHON, command)


if __name__ == "__main__":
    main(sys.argv[1:])
