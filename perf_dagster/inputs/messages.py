"""From what a template or a prompt function gives to the one canonical form of a request."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from string import templatelib
from typing import Any, NamedTuple

import msgspec

from perf_dagster.inputs.attachments import Attachment, FileRef, Image, Pdf, decode_base64, is_url
from perf_dagster.inputs.errors import RowError
from perf_dagster.records import FilePart, LinkPart, Message, Problem, TextPart

MAX_PROMPT_BYTES = 16_000_000  # about four million tokens
MAX_ROW_FILE_BYTES = 100_000_000

_ROLES = ("system", "developer", "user", "assistant")
_encode = msgspec.json.Encoder().encode
_ONE_MESSAGE = _encode([Message("user", "")]).replace(b'""', b"%b")


class WithFiles(NamedTuple):
    prompt: bytes
    files: list[FileRef]


type Rendered = bytes | WithFiles | Problem


def encode_text(text: str) -> bytes:
    """Text as one user message."""
    return _encode_messages([Message("user", text)])


def encode_texts(texts: Iterable[str]) -> Iterator[bytes]:
    """As `encode_text`, for texts that are known to be encodable and to fit."""
    return map(_ONE_MESSAGE.__mod__, map(_encode, texts))


def always_fits(characters: int) -> bool:
    return len(_ONE_MESSAGE) + characters * len(r"\u0000") <= MAX_PROMPT_BYTES


def encode_prompt(prompt: object) -> bytes | WithFiles:
    """Text, messages, or the parts of one user message."""
    if type(prompt) is str and prompt and not prompt.isspace():
        return encode_text(prompt)
    items = _as_list(prompt)
    if not any(isinstance(item, Mapping) and "role" in item for item in items):
        items = [{"role": "user", "content": items}]
    files: dict[str, FileRef] = {}
    messages = [_message(item, files) for item in items]
    if all(message.role != "user" for message in messages):
        raise _unusable("The prompt has no user message.")
    encoded = _encode_messages(messages)
    return WithFiles(encoded, list(files.values())) if files else encoded


def _encode_messages(messages: list[Message]) -> bytes:
    try:
        encoded = _encode(messages)
    except UnicodeEncodeError as error:
        character = ascii(error.object[error.start])
        raise RowError(
            "unencodable text",
            f"The prompt holds {character}, half of a character, which UTF-8 cannot encode.",
        ) from None
    if len(encoded) > MAX_PROMPT_BYTES:
        raise RowError(
            "prompt too large", f"The prompt has {len(encoded):,} bytes; the limit is {MAX_PROMPT_BYTES:,}."
        )
    return encoded


def _message(item: object, files: dict[str, FileRef]) -> Message:
    if not isinstance(item, Mapping) or "role" not in item:
        raise _unusable("The prompt mixes messages and parts. Put the parts in a message's content.")
    _allow_only(item, "role", "content")
    if item["role"] not in _ROLES:
        raise _unusable(f"A message has the role {item['role']!r}, which is not one of {', '.join(_ROLES)}.")
    role = _ROLES[_ROLES.index(item["role"])]
    every_part = (_part(each, files) for each in _as_list(item.get("content")))
    # Some providers reject a part that is only whitespace, such as the gap between two images.
    parts = [part for part in every_part if not isinstance(part, TextPart) or part.text.strip()]
    if not parts:
        raise RowError("blank prompt", f"The prompt's {role} message is blank.")
    if len(parts) == 1 and isinstance(parts[0], TextPart):
        return Message(role, parts[0].text)
    return Message(role, parts)


def _part(item: object, files: dict[str, FileRef]) -> TextPart | FilePart | LinkPart:
    if isinstance(item, Mapping):
        item = _from_openai_part(item)
    if isinstance(item, str):
        return TextPart(str.__str__(item))  # the text itself, whatever subclass holds it
    if isinstance(item, templatelib.Template):
        raise _unusable("The prompt holds a t-string. Write it as an f-string.")
    if not isinstance(item, Attachment):
        found = "None" if item is None else f"a value of type {type(item).__name__}"
        raise _unusable(f"The prompt holds {found} where text, an Image, a Pdf or a message should be.")
    part, file = item.resolve()
    if file:
        files[file.sha256] = file
        if sum(each.size for each in files.values()) > MAX_ROW_FILE_BYTES:
            raise RowError("file too large", f"The row's files are over {MAX_ROW_FILE_BYTES:,} bytes in all.")
    return part


def _from_openai_part(part: Mapping[str, Any]) -> str | Attachment:
    match part:
        case {"type": "text", "text": str(text)}:
            _allow_only(part, "type", "text")
            return text
        case {"type": "image_url", "image_url": str(url) | {"url": str(url)} as image} if is_url(url):
            _allow_only(part, "type", "image_url")
            if isinstance(image, Mapping) and image.get("detail") != "auto":
                _allow_only(image, "url")
            return Image(url)
        case {"type": "file", "file": {"file_data": str(data)} as file}:
            _allow_only(part, "type", "file")
            _allow_only(file, "file_data", "filename")
            return Pdf(data if is_url(data) else decode_base64(data))
    raise _unusable(
        f"Cannot use a part of type {part.get('type')!r} with the fields {list(part)}. A part is text, "
        "an Image, a Pdf, or a dict of type text, image_url (an http or data URL) or file (with file_data)."
    )


def _allow_only(item: Mapping[str, Any], *fields: str) -> None:
    """Refuse what would be dropped, since the model would then be asked something else than was meant."""
    for name, value in item.items():
        if name not in fields and value is not None:
            raise _unusable(f"The prompt sets {name!r}, which cannot be sent. Only {', '.join(fields)} can.")


def _as_list(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [value]


def _unusable(message: str) -> RowError:
    return RowError("unusable prompt", message)
