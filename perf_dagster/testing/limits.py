"""Rate limits: a token bucket for requests and one for tokens, for each model."""

from collections import defaultdict

from perf_dagster.testing.script import Error
from perf_dagster.testing.settings import Settings
from perf_dagster.testing.vendors import Vendor


class Bucket:
    """Counts what is spent rather than what is left, so that the limit may change under it."""

    def __init__(self) -> None:
        self.spent = 0.0
        self.per_minute = self._per_s = self._capacity = self._at = 0.0

    def refill(self, per_minute: float, burst_s: float, now: float) -> None:
        self.spent = max(0.0, self.spent - (now - self._at) * self._per_s)
        capacity = max(1.0, per_minute / 60 * burst_s)
        if capacity < self._capacity:
            self.spent = min(self.spent, capacity)  # a lowered limit is no debt
        self.per_minute, self._per_s, self._capacity, self._at = per_minute, per_minute / 60, capacity, now

    def wait_s(self, amount: float) -> float:
        """More than the bucket holds is let through when it is full, and leaves it in debt."""
        return (self.spent + min(amount, self._capacity) - self._capacity) / self._per_s

    def headers(self, vendor: Vendor, unit: str) -> str:
        remaining = max(0.0, self._capacity - self.spent)
        return vendor.limit_headers(unit, self.per_minute, remaining, self.spent / self._per_s)


class RateLimits:
    def __init__(self) -> None:
        self._buckets: defaultdict[tuple[str, str], Bucket] = defaultdict(Bucket)

    def admit(
        self, settings: Settings, vendor: Vendor, model: str, tokens: int, now: float
    ) -> tuple[Error | None, bytes]:
        """Charge one request, or say why not. Either way, also give the headers that state the limits."""
        charges = []
        for unit, per_minute, amount in (
            ("requests", settings.requests_per_minute, 1),
            ("tokens", settings.tokens_per_minute, tokens),
        ):
            if per_minute is not None:
                bucket = self._buckets[model, unit]
                bucket.refill(per_minute, settings.burst_s, now)
                charges.append((bucket.wait_s(amount), unit, bucket, amount))

        error = None
        wait_s, unit, bucket, amount = max(charges)
        limit = settings.tokens_per_minute
        if vendor.charges_output_cap and limit is not None and tokens > limit:
            figures = f"Limit {limit:.0f}, Requested {tokens}."
            error = Error(429, f"Request too large for {model} on tokens per min (TPM): {figures}")
        elif wait_s > 0:
            message = f"Rate limit reached for {model} on {unit} per min."
            if settings.limit_headers:
                message += f" Limit {bucket.per_minute:.0f}, Requested {amount}."
            error = Error(
                429, message, headers=vendor.retry_headers(wait_s) if settings.retry_after else None
            )
        else:
            for _, _, bucket, amount in charges:
                bucket.spent += amount

        if not settings.limit_headers:
            return error, b""
        return error, "".join(bucket.headers(vendor, unit) for _, unit, bucket, _ in charges).encode()

    def charge_output(self, model: str, tokens: int) -> None:
        self._buckets[model, "tokens"].spent += tokens
