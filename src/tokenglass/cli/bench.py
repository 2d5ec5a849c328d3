from dataclasses import asdict
from typing import Annotated

from typer import Option

from tokenglass.cli import options
from tokenglass.cli.terminal import write_result


def main(
    *,
    prompt_tokens: Annotated[int, Option(help="Length of the prompt.")] = 512,
    generated_tokens: Annotated[int, Option(help="Tokens to generate.")] = 128,
    depth: Annotated[int, Option(help="Measure after this many tokens of context.")] = 0,
    repeats: Annotated[int, Option(help="Report the median of this many.")] = 3,
    as_json: options.JsonOption = False,
    choice: options.ModelOptions,
) -> None:
    """Measure prompt and generation speed beside this machine's limits.

    \b
    Example:
      tokenglass bench -m HuggingFaceTB/SmolLM2-135M-Instruct --threads 2
    """
    from tokenglass.api.bench import WHOLE_DEPTH
    from tokenglass.api.bench import bench as measure

    model = choice.load(prefix_cache_bytes=WHOLE_DEPTH if depth else 0, speculate=False)
    b = measure(model, prompt_tokens, generated_tokens, repeats, depth)
    text = (
        f"{b.model} on {b.cpu}, {b.kernels} kernels, {b.threads} threads, depth {b.depth}\n"
        f"prompt      {b.prompt_tokens:5} tokens {b.prompt_tokens_per_second:8.1f} tokens/s"
        f" {b.prompt_gflops:7.1f} G operations/s, {b.prompt_share_of_peak:.0%} of the multiply-add peak\n"
        f"generation  {b.generated_tokens:5} tokens {b.generated_tokens_per_second:8.1f} tokens/s"
        f" {b.generation_gb_per_second:7.1f} GB/s, {b.generation_gb_per_second / b.memory_gb_per_second:.0%}"
        f" of the memory's {b.memory_gb_per_second:.1f}\n"
        f"digest      {b.digest[:16]}"
    )
    write_result(asdict(b), text, as_json)
