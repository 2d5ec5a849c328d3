"""The types that weights are stored in. The block types are GGUF's, and take no more room in memory than in a file."""

from dataclasses import dataclass

FLOAT_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2}
PAIRS = "bfloat16_pairs"  # bfloat16 weights as they are held when their inputs are rounded to bfloat16
# The bits of 2 ** -56. A smaller weight or input counts as 0 there. Every product, and so every sum, is then a multiple
# of 2 ** -126 and never denormal, so it does not matter that the dot instruction flushes those.
LEAST_PAIRED = (127 - 56) << 7
GROUP = 32  # inputs that share one scale, and weights that are unpacked together


@dataclass(frozen=True)
class Block:
    """A block is a few float16 scales and a run of 32-bit words that hold the codes and any smaller scales."""

    weights: int
    bits: int  # in a code, once it is unpacked
    zero: int  # the unsigned code that stands for 0, or 0 for a type that has a minimum instead
    halves: int
    words: int
    halves_last: bool = False
    span: int = GROUP  # weights that share a scale and any minimum
    exponent: bool = False  # in place of float16, the scale is a power of two, in one byte at the front

    @property
    def bytes(self) -> int:
        return self.exponent + 2 * self.halves + 4 * self.words


GRID_BLOCKS = {  # these hold no codes, but signs and indices into a table of four or eight codes
    "IQ2_XXS": Block(256, 7, 64, 1, 16),
    "IQ2_XS": Block(256, 7, 64, 1, 18, span=16),
    "IQ2_S": Block(256, 7, 64, 1, 20, span=16),
    "IQ3_XXS": Block(256, 7, 64, 1, 24),
    "IQ3_S": Block(256, 5, 16, 1, 27),
}
BLOCKS = {
    "Q8_0": Block(32, 8, 128, 1, 8),
    "Q4_0": Block(32, 4, 8, 1, 4),
    "Q4_1": Block(32, 4, 0, 2, 4),
    "Q5_0": Block(32, 5, 16, 1, 5),
    "Q5_1": Block(32, 5, 0, 2, 5),
    "Q2_K": Block(256, 2, 0, 2, 20, halves_last=True, span=16),
    "Q3_K": Block(256, 3, 4, 1, 27, halves_last=True, span=16),
    "Q4_K": Block(256, 4, 0, 2, 35),
    "Q5_K": Block(256, 5, 0, 2, 43),
    "Q6_K": Block(256, 6, 32, 1, 52, halves_last=True, span=16),
    "IQ4_NL": Block(32, 8, 128, 1, 4),
    "IQ4_XS": Block(256, 8, 128, 2, 33),  # its second half holds bits of the smaller scales
    "MXFP4": Block(32, 5, 16, 0, 4, exponent=True),
    **GRID_BLOCKS,
}
KINDS = (*FLOAT_BYTES, *BLOCKS)

# A group of inputs, quantised, fills one cache line: 32 int8 codes, then these 32-bit entries, by index.
LINE = 16
SCALE, SCALED_SUM = 8, 9
CORRECTIONS = {128: 10, 8: 11, 16: 12, 32: 13}  # -zero * the codes' sum; for 32, two entries, one for each half

# A group of one output's weights, spread out, is this many words: 8 of codes, then each half's scale, then its minimum.
SPREAD = 12
SLICE = 16  # groups of a panel that are spread out at a time: about 20 kB


def row_bytes(kind: str, depth: int) -> int:
    if kind in FLOAT_BYTES:
        return depth * FLOAT_BYTES[kind]
    if kind == PAIRS:
        if depth % 2:
            raise ValueError(f"a row of {depth} weights is not a whole number of pairs")
        return 2 * depth
    if depth % BLOCKS[kind].weights:
        raise ValueError(f"a row of {depth} weights is not a whole number of {kind} blocks")
    return depth // BLOCKS[kind].weights * BLOCKS[kind].bytes
