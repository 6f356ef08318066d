"""Token probabilities, for a request that asks for them."""

import math
import re

from perf_dagster.testing.apis.base import Body, Completion


def logprobs(completion: Completion) -> list[Body]:
    """All the doubt is in the first token of each JSON value, or of a plain text."""
    text, doubt = completion.text, math.log(completion.confidence)
    starts = {value.end() for value in re.finditer(r'":\s*"?', text)} or {0}
    return [
        {
            "token": token[0],
            "logprob": doubt if token.start() in starts else 0.0,
            "bytes": list(token[0].encode(errors="replace")),
            "top_logprobs": (),
        }
        for token in re.finditer(r"\w{1,4}|\W", text)
    ]
