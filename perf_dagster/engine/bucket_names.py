"""Buckets as users see them."""


def bucket_name(bucket: int, buckets: int) -> str:
    return str(bucket).zfill(max(3, len(str(buckets - 1))))


def name_buckets(numbers: list[int], buckets: int) -> str:
    """As in "000...003, 007"."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    return ", ".join("...".join(bucket_name(end, buckets) for end in run) for run in runs)
