"""The tables that Python and the compiled code both read. Every entry is an int64."""

# One operation of a program: a kernel, how many jobs it splits into, and its arguments.
FUNCTION, JOBS, BESIDE, ARGUMENTS = 0, 1, 2, 3  # BESIDE: it need not wait for the operation before it
MOST_ARGUMENTS = 20
OPERATION = ARGUMENTS + MOST_ARGUMENTS

# What a pool's threads share. Jobs are numbered on and on, across programs, so a stale claim always fails.
CLAIMED, READY, RUNNING, YIELD = 0, 1, 2, 3
PROGRAM, LENGTH, STAGE, NEXT_STAGE, STAGE_BASE = 16, 17, 18, 19, 20
FINISHED = 32
POOL = 48

# A run of consecutive tokens of one sequence that attention takes together.
FIRST_ROW, TOKENS = 0, 1
BUNDLE = 2

# The steps of attention, as bits. For few rows and a long context each is a stage, so that all threads have jobs.
SCORE, WEIGH, MIX, ALL_STEPS = 1, 2, 4, 7
MOST_STAGED_ROWS, LEAST_STAGED_POSITIONS = 16, 128

# All the tokens of one sequence in a pass, and the address of its recurrent state.
STATE, FEED = 2, 3

# The routed rows that go to one expert, and the totals of a pass: such rows, and such groups of them.
EXPERT, ROUTE = 2, 3
ROUTED, GROUPS = 0, 1

# Each row of a batch: its token, its position, where the addresses of its sequence's pages begin, and those of their
# window parts, and the address of a snapshot that gets the recurrent state after it, or 0.
TOKEN, POSITION, PAGES, WINDOW_PARTS, SNAPSHOT = range(5)
ROW = 5

MOST_JOB_PANELS = 32  # a job of a matrix product covers up to this many panels of outputs
JOB_ROWS = 264  # ... and this many input rows
PANELS_AT_ONCE = 4  # within a job, these stay in the second cache
SMALL_JOB_ROWS = 8  # a job of any row-by-row kernel
JOB_CHANNELS = 512  # a job of a convolution
STRIP = 64  # a head's values in a recurrent state are padded to this, which is whole strips on every CPU
BUNDLE_LINES = 12  # a job of attention reads a key head once for about this many queries
WAYS_TO_READ = ((1, 1024), (1, 4096), (4, 1024), (8, 1024))  # to find the bandwidth: streams, and bytes to prefetch by
LINK = 128  # a product's chain restarts this often: one long chain loses too much to rounding
CHAINS = 16  # a sum along a row runs as this many chains, by index, on every CPU
