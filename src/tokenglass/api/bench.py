"""How fast a model runs here, end to end, beside what the machine can do at best."""

import random
import statistics
from collections import Counter
from dataclasses import dataclass
from typing import Self

from tokenglass.api.model import Model
from tokenglass.base.errors import InputError
from tokenglass.engine.cache import UNLIMITED
from tokenglass.kernels import limits, machine
from tokenglass.kernels.blocks import FLOAT_BYTES
from tokenglass.kernels.target import target
from tokenglass.models.transformer import Transformer
from tokenglass.runs.file import to_json
from tokenglass.runs.record import Run

WHOLE_DEPTH = UNLIMITED  # bytes of prefix cache that hold any depth
BANDWIDTH_BLOCK = 1 << 30  # far larger than a CPU's caches


@dataclass(frozen=True)
class Bench:
    model: str
    cpu: str
    kernels: str
    threads: int
    depth: int  # tokens already in the cache
    prompt_tokens: int
    prompt_tokens_per_second: float
    prompt_gflops: float
    peak_gflops: float  # in float32
    prompt_share_of_peak: float  # each product against the peak for its type, integer or float
    generated_tokens: int
    generated_tokens_per_second: float
    generation_gb_per_second: float
    memory_gb_per_second: float
    digest: str  # of the generation: the same on every machine


@dataclass(frozen=True)
class Work:
    """The least that one token needs."""

    operations: Counter[str]  # in a prompt, by the type of the weights; a multiply-add is two
    bytes_read: int  # in generation

    @classmethod
    def of(cls, network: Transformer, position: int) -> Self:
        """Count the work at a position. A prompt's last layer stops once it has filled the cache."""
        a, matrices, cell = network.architecture, network.weights.matrices, FLOAT_BYTES[network.page_shape.kind]
        operations, read, last = Counter[str](), len(matrices["head", None].data), a.last_remembering
        for n, mixer in a.attention.items():
            seen = min(position, mixer.window or position) * mixer.size
            operations["float32"] += 4 * seen * mixer.heads * (n <= last)
            read += 2 * seen * mixer.key_heads * cell
        for (role, layer), matrix in matrices.items():
            if layer is not None:
                used, closing = a.experts[layer].used if matrix.count > 1 else 1, a.layers[last].mixer
                read += len(matrix.data) // matrix.count * used
                if layer < last or (layer == last and role != closing.output and role in closing.shapes(a.width)):
                    kind = "float32" if matrix.kind in FLOAT_BYTES else matrix.kind
                    operations[kind] += 2 * matrix.outputs * matrix.depth * used
        return cls(operations, read + network.page_shape.state_bytes)

    def seconds_at_peak(self, threads: int) -> float:
        return sum(count / limits.multiply_add_peak(threads, kind) for kind, count in self.operations.items())


def memory_bandwidth(threads: int) -> float:
    return limits.read_bandwidth(threads, min(BANDWIDTH_BLOCK, machine.available_memory() // 2))


def _fixed_ids(model: Model, tokens: int) -> list[int]:
    return [int(model.token_ids[n * 7919 % len(model.token_ids)]) for n in range(1, tokens + 1)]


def _run(model: Model, ids: list[int], steps: int) -> Run:
    """Sample from the whole vocabulary and serialise the record, as a real run would."""
    run = model.complete(ids, max_tokens=steps, temperature=0.8, top_k=0, top_p=1, seed=1, ignore_eos=True)
    to_json(run)
    return run


def prompt_speed(model: Model, tokens: int, depth: int = 0) -> float:
    """Return tokens a second. The cache must hold `depth` tokens from an earlier call, or they are timed too."""
    run = _run(model, _fixed_ids(model, depth) + random.choices(model.token_ids.tolist(), k=tokens), 1)
    return (run.usage.prompt_tokens - run.usage.cached_tokens) / run.timing.prompt_seconds


def generation_speed(model: Model, tokens: int, depth: int = 0) -> tuple[float, str]:
    run = _run(model, _fixed_ids(model, depth + 1), tokens)
    return len(run.steps) / (run.timing.prompt_seconds + run.timing.generation_seconds), run.digest


def bench(model: Model, prompt_tokens: int, generated_tokens: int, repeats: int, depth: int = 0) -> Bench:
    """Measure median speeds. Load the model without speculation, and with a prefix cache that can hold `depth`."""
    network = model.engine.network
    if not isinstance(network, Transformer):
        raise InputError("This kind of model has no speed worth measuring. Give a transformer.")
    longest = depth + max(prompt_tokens, generated_tokens)
    if min(prompt_tokens, generated_tokens, repeats, depth + 1) < 1 or longest > model.context:
        raise InputError(
            f"Repeats and token counts must be 1 or more, and the depth plus the tokens at most {model.context:,}."
        )
    prompt_speed(model, min(prompt_tokens, 32), depth)
    prompt = statistics.median(prompt_speed(model, prompt_tokens, depth) for _ in range(repeats))
    speeds, digests = zip(*(generation_speed(model, generated_tokens, depth) for _ in range(repeats)), strict=True)
    generation, threads = statistics.median(speeds), network.pool.threads
    reading, writing = (Work.of(network, depth + tokens // 2) for tokens in (prompt_tokens, generated_tokens))
    return Bench(
        model=model.identity.name,
        cpu=machine.cpu_name(),
        kernels=target().path,
        threads=threads,
        depth=depth,
        prompt_tokens=prompt_tokens,
        prompt_tokens_per_second=prompt,
        prompt_gflops=prompt * reading.operations.total() / 1e9,
        peak_gflops=limits.multiply_add_peak(threads) / 1e9,
        prompt_share_of_peak=prompt * reading.seconds_at_peak(threads),
        generated_tokens=generated_tokens,
        generated_tokens_per_second=generation,
        generation_gb_per_second=generation * writing.bytes_read / 1e9,
        memory_gb_per_second=memory_bandwidth(threads) / 1e9,
        digest=digests[0],
    )
