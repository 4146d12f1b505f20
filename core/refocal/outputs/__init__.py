"""The publish stage: what a run writes, under which names, and what it may replace."""
