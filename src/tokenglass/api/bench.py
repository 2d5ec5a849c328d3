"""How fast a model runs here, end to end, beside what the machine can do at best."""

import statistics
from dataclasses import dataclass

from tokenglass.api.model import Model
from tokenglass.errors import InputError
from tokenglass.kernels import limits, machine
from tokenglass.kernels.target import target
from tokenglass.models.transformer import Transformer
from tokenglass.runs.file import to_json
from tokenglass.runs.record import Run

BANDWIDTH_BLOCK = 1 << 30  # far larger than a CPU's caches


@dataclass(frozen=True)
class Bench:
    model: str
    cpu: str
    kernels: str
    threads: int
    prompt_tokens: int
    prompt_tokens_per_second: float
    prompt_gflops: float
    peak_gflops: float
    generated_tokens: int
    generated_tokens_per_second: float
    generation_gb_per_second: float
    memory_gb_per_second: float
    digest: str  # of the generation: the same on every machine


def _run(model: Model, prompt_tokens: int, steps: int) -> Run:
    """Sampled at temperature 0.8 from the whole vocabulary, recorded, and written out."""
    ids = model.token_ids[[n * 7919 % len(model.token_ids) for n in range(1, prompt_tokens + 1)]].tolist()
    run = model.complete(ids, max_tokens=steps, temperature=0.8, top_k=0, top_p=1, seed=1, ignore_eos=True)
    to_json(run)
    return run


def prompt_speed(model: Model, tokens: int) -> float:
    run = _run(model, tokens, 1)
    return (tokens - run.usage.cached_tokens) / run.timing.prompt_seconds


def generation_speed(model: Model, tokens: int) -> tuple[float, str]:
    run = _run(model, 1, tokens)
    return len(run.steps) / (run.timing.prompt_seconds + run.timing.generation_seconds), run.digest


def bench(model: Model, prompt_tokens: int, generated_tokens: int, repeats: int) -> Bench:
    """Medians over `repeats`. Load the model with no prefix cache, or repeats of the prompt will be short."""
    network = model.engine.network
    if not isinstance(network, Transformer):
        raise InputError("A table model has no speed worth measuring. Give a transformer.")
    if min(prompt_tokens, generated_tokens, repeats) < 1 or max(prompt_tokens, generated_tokens) > model.context:
        raise InputError(f"Give one repeat or more, and token counts from 1 to the context of {model.context:,}.")
    _run(model, min(prompt_tokens, 32), 1)
    prompt = statistics.median(prompt_speed(model, prompt_tokens) for _ in range(repeats))
    speeds, digests = zip(*(generation_speed(model, generated_tokens) for _ in range(repeats)), strict=True)
    generation, threads, matrices = statistics.median(speeds), network.team.threads, network.weights.matrices
    in_layers = [matrix for (_, layer), matrix in matrices.items() if layer is not None]
    streamed = sum(len(matrix.data) for matrix in (*in_layers, matrices["head", None]))
    block = min(BANDWIDTH_BLOCK, machine.available_memory() // 2)
    return Bench(
        model=model.identity.name,
        cpu=machine.cpu_name(),
        kernels=target().path,
        threads=threads,
        prompt_tokens=prompt_tokens,
        prompt_tokens_per_second=prompt,
        prompt_gflops=prompt * sum(2 * matrix.outputs * matrix.depth for matrix in in_layers) / 1e9,
        peak_gflops=limits.multiply_add_peak(threads) / 1e9,
        generated_tokens=generated_tokens,
        generated_tokens_per_second=generation,
        generation_gb_per_second=generation * streamed / 1e9,
        memory_gb_per_second=limits.read_bandwidth(threads, block) / 1e9,
        digest=digests[0],
    )
