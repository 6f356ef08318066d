"""A source read whole, for tests to look at."""

import json

import pyarrow as pa

from perf_dagster.inputs import RowSpec, read_rows, to_frame

PNG = b"\x89PNG\r\n\x1a\n" + b"pixels"
PDF = b"%PDF-1.7\npages"


class Read:
    def __init__(self, source, prompt="{text}", key=None, keep=(), **options):
        self.chunks = list(read_rows(source, RowSpec(key=key, prompt=prompt, keep=keep, **options)))
        self.keys = [key for chunk in self.chunks for key in chunk.keys]
        self.inputs = [digest for chunk in self.chunks for digest in chunk.inputs]
        self.messages = [prompt and json.loads(prompt) for chunk in self.chunks for prompt in chunk.prompts]
        self.contents = [messages and messages[-1]["content"] for messages in self.messages]
        self.problems = self.chunks[0].problems
        self.causes = {index: problem.cause for index, problem in self.problems.items()}

    @property
    def frame(self):
        return to_frame(pa.concat_tables(_stored(chunk.carried) for chunk in self.chunks))


def _stored(table):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return pa.ipc.open_stream(sink.getvalue()).read_all()
