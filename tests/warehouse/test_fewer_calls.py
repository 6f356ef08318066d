"""`distill` and `escalate`, when a plan holds only one night's rows."""

import pytest
from pydantic import BaseModel

from perf_dagster import Distill, Escalate


class Spam(BaseModel):
    spam: bool


@pytest.mark.slow
def test_rereading_a_few_distilled_rows_buys_nothing(nights, provider):
    provider.configure(respond=lambda call: {"spam": "offer" in call.prompt})
    nights.options |= {"output": Spam, "distill": Distill()}
    nights.write(range(360), on=1, text="offer")
    nights.write(range(360, 400), on=2)
    assert nights.publish().savings["distilled"] > 200
    nights.write(range(400, 405), on=3)
    assert (nights.publish().mode, nights.billed) == ("all", 5)
    assert (nights.publish({"full_refresh": True}).mode, nights.billed) == ("all", 0)


def test_kept_rows_keep_their_second_answers(nights):
    nights.options |= {"on_change": "keep", "escalate": Escalate("spare", when=lambda answer: True)}
    nights.write(range(10), on=1)
    nights.publish()
    before = nights.table
    nights.publish({"full_refresh": True}, prompt="Sort {text}")
    assert (nights.billed, nights.table) == (0, before)
