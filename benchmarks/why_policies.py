"""Time `tokenglass why` on three changed policies, of which one matters. Loading the model counts.

python benchmarks/why_policies.py
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL, SECONDS = "HuggingFaceTB/SmolLM2-360M-Instruct", 30
POLICIES = {
    "hotel.txt": "The hotel limit is {} per night.",
    "office.txt": "The home office budget is {} per year.",
    "leave.txt": "Annual leave is {} days.",
}
BRIEF, CONCISE = "Answer briefly from the documents.", "You are a concise assistant. Use the documents."


def tokenglass(folder: Path, *arguments: str) -> str:
    command, home = [sys.executable, "-m", "tokenglass", *arguments, "--json"], {"TOKENGLASS_HOME": str(folder)}
    done = subprocess.run(command, cwd=folder, env=os.environ | home, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def ask(folder: Path, figures: tuple[int, int, int], system: str, temperature: float, seed: int) -> str:
    for (name, text), figure in zip(POLICIES.items(), figures, strict=True):
        (folder / name).write_text(text.format(figure))
    options = [f"--doc={name}" for name in POLICIES] + [f"--temperature={temperature}", f"--seed={seed}"]
    run = tokenglass(folder, "run", "What is the home office budget?", "-m", MODEL, "--system", system, *options)
    return str(json.loads(run)["id"])


def main() -> None:
    old, new, passed = (200, 600, 25), (250, 750, 30), True
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cases = {
            "greedy": [ask(folder, old, BRIEF, 0, 1), ask(folder, new, BRIEF, 0, 1)],
            "sampled": [ask(folder, old, BRIEF, 0.8, 1), ask(folder, new, CONCISE, 0.8, 2), "--focus=750"],
        }
        for case, arguments in cases.items():
            began = time.perf_counter()
            result = json.loads(tokenglass(folder, "why", *arguments))
            seconds, causes = time.perf_counter() - began, [cause["name"] for cause in result["causes"]]
            print(f"{case}: {seconds:.1f} s, {len(result['changed'])} changes, causes {causes}\n  {result['verdict']}")
            passed &= causes == ["office.txt"] and seconds < SECONDS
    sys.exit(0 if passed else f"Expected office.txt alone, in under {SECONDS} s.")


if __name__ == "__main__":
    main()
