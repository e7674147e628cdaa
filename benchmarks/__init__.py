"""Speed, memory and quality, as ratios to peers measured in the same run."""
