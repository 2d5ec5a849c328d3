"""Many runs: cases, checks, rates."""
