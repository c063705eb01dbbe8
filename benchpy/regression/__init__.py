"""Whether a candidate is worse than a baseline: `gate` measures both, `compare` reads reports."""
