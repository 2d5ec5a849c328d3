"""Score a small multiple-choice task with lm-eval twice: through `tokenglass serve`, and through transformers.

    python benchmarks/against_lm_eval.py --lm-eval PATH [--model NAME]

lm-eval is best kept in an environment of its own: pip install "lm-eval[api]" accelerate torch transformers
It passes if the scores are equal, every choice's log-likelihood is within 1e-3, and the same choices count as greedy.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from soak import served

QUESTIONS = (  # the right answer leads
    ("What is the capital of Norway?", "Oslo", "Bergen", "Stockholm"),
    ("Which planet is closest to the Sun?", "Mercury", "Venus", "Mars"),
    ("What do bees make?", "honey", "silk", "milk"),
    ("How many legs does a spider have?", "eight", "six", "ten"),
    ("Which gas do plants take from the air?", "carbon dioxide", "oxygen", "helium"),
    ("What is 7 times 8?", "56", "54", "64"),
    ("Which ocean lies between Africa and Australia?", "the Indian Ocean", "the Atlantic Ocean", "the Arctic Ocean"),
    ("What is frozen water called?", "ice", "steam", "dew"),
    ("Which metal is liquid in a warm room?", "mercury", "iron", "copper"),
    ("What is the French word for a summer?", "été", "hiver", "forêt"),
    ("Which organ pumps blood?", "the heart", "the liver", "the lungs"),
    ("What causes the tides?", "the pull of the Moon", "the wind over the sea", "the heat of the Earth"),
    ("Which of these is a mammal?", "a whale", "a shark", "a trout"),
    ("How many minutes are in two hours?", "120", "60", "200"),
    ("Which colour do blue and yellow paint make?", "green", "purple", "orange"),
    ("Which river flows through Vienna?", "the Danube", "the Rhine", "the Thames"),
)


def write_task(folder: Path) -> None:
    rows = [
        {"question": question, "choices": sorted(choices), "label": sorted(choices).index(choices[0])}
        for question, *choices in QUESTIONS
    ]
    (folder / "quiz.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    task = {
        "task": "quiz",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder / "quiz.jsonl")}, "cache_dir": str(folder / "cache")},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "Question: {{question}}\nAnswer:",
        "doc_to_choice": "choices",
        "doc_to_target": "label",
        "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
    }
    (folder / "quiz.yaml").write_text(json.dumps(task), encoding="utf-8")


def evaluate(program: Path, folder: Path, kind: str, arguments: str) -> tuple[dict[str, float], list[Any]]:
    """The scores, and each choice's log-likelihood with whether it is the greedy continuation."""
    options = {"--model": kind, "--model_args": arguments, "--tasks": "quiz", "--include_path": folder}
    options |= {"--output_path": folder / kind, "--batch_size": "4", "--device": "cpu"}
    command = [str(program), "--log_samples", *(str(word) for option in options.items() for word in option)]
    # The server has fetched the model, and datasets would otherwise report each load to a download counter.
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    if (done := subprocess.run(command, capture_output=True, text=True, env=offline, check=False)).returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr[-3000:]}")
    results = json.loads(next((folder / kind).rglob("results_*.json")).read_bytes())["results"]["quiz"]
    samples = map(json.loads, next((folder / kind).rglob("samples_*.jsonl")).read_bytes().splitlines())
    choices = [choice for row in sorted(samples, key=lambda row: row["doc_id"]) for choice in row["filtered_resps"]]
    return {name: results[f"{name},none"] for name in ("acc", "acc_norm")}, choices


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lm-eval", type=Path, required=True, help="the lm_eval program")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder")
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()
    if not given.lm_eval.is_file():
        parser.error(f"{given.lm_eval} is not a file")

    with tempfile.TemporaryDirectory() as name:
        write_task(folder := Path(name))
        with served("--model", given.model, "--threads", str(given.threads)) as (url, _):
            arguments = f"model={given.model},base_url={url}/v1/completions"
            ours, our_choices = evaluate(given.lm_eval, folder, "local-completions", arguments)
        theirs, their_choices = evaluate(given.lm_eval, folder, "hf", f"pretrained={given.model},dtype=float32")

    pairs = list(zip(our_choices, their_choices, strict=True))
    furthest = max(abs(float(a[0]) - float(b[0])) for a, b in pairs)
    alike = sum(str(a[1]) == str(b[1]) for a, b in pairs)
    print(f"{given.model}, {len(QUESTIONS)} questions\ntokenglass   {ours}\ntransformers {theirs}")
    print(f"log-likelihoods differ by at most {furthest:.1e}; greedy agrees on {alike} of {len(pairs)} choices")
    sys.exit(ours != theirs or furthest > 1e-3 or alike < len(pairs))


if __name__ == "__main__":
    main()
