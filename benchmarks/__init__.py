"""Speed and accuracy benchmarks. Run each from the repository's root, with `python -m`."""
