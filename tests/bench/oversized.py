"""Measure the cost of refusing input that exceeds a limit."""

MAX_SECONDS, MAX_MEGABYTES = 2, 200
_ALIASES = f"driver: {{args: [&a {'x' * 200_000}{', *a' * 1000}]}}"
_UNKNOWN_KEYS = "driver:\n" + "".join(f"  unknown{index}: 1\n" for index in range(3000))


def measure(_lab, playbook, directory):
    """Print the figures, and return the names of the cases that exceed a limit."""
    missed = []
    print("\nRefusing input\n\n| File | Wall | Memory |\n|---|---|---|")
    for title, text in (("1,000 aliases of 200 KB", _ALIASES), ("3,000 unknown keys", _UNKNOWN_KEYS)):
        (directory / "oversized.yaml").write_text(text)
        command = ("gpufleet.nvidia.cluster", "-e", "operands_src=oversized.yaml")
        _, *costs = (playbook(*command, fails=True, sample_memory=True) for _ in range(4))
        cost = sorted(costs)[1]
        print(f"| {title} | {cost.seconds:.1f} s | {cost.megabytes:.0f} MB |")
        if cost.seconds > MAX_SECONDS or cost.megabytes > MAX_MEGABYTES:
            missed.append(f"refusing {title}")
    return missed
