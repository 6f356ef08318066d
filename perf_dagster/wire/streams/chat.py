"""Joins the chunks of a chat completion."""

from perf_dagster.wire.streams.base import Json, ReplyStream, append, update

_TEXTS = ("content", "refusal", "reasoning", "reasoning_content")


class ChatStream(ReplyStream):
    fields = b'"stream":true,"stream_options":{"include_usage":true}'

    def __init__(self) -> None:
        super().__init__()
        self._completion: Json = {}
        self._message: Json = {"role": "assistant", "content": None}
        self._choice: Json = {"index": 0, "message": self._message}

    def on_event(self, event: Json) -> None:
        event.pop("obfuscation", None)  # padding that hides a token's length
        for choice in event.pop("choices", None) or ():
            self._add(self._message, choice.get("delta") or {})
            if logprobs := choice.get("logprobs"):
                self._add(self._choice.setdefault("logprobs", {}), logprobs)
            self._choice |= {name: choice[name] for name in ("finish_reason", "error") if choice.get(name)}
        # Azure's filter results come in chunks with an empty id and model.
        update(self._completion, {name: value for name, value in event.items() if value != ""})

    def reply(self) -> Json:
        return self._completion | {"object": "chat.completion", "choices": [self._choice]}

    def is_whole(self) -> bool:
        return bool(self._choice.keys() & {"finish_reason", "error"} or self._completion.get("error"))

    def _add(self, target: Json, delta: Json) -> None:
        for name, piece in delta.items():
            if piece is not None and (name in _TEXTS or isinstance(piece, list)):
                append(target, name, piece)
            else:
                update(target, {name: piece})
