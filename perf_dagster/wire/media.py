"""Images and PDFs, as every format needs them."""

import base64
from collections.abc import Mapping

from perf_dagster.records import BatchError, FilePart

PDF = "application/pdf"
PDF_NAME = "document.pdf"  # OpenAI wants one; the real name is not part of the fingerprint


def base64_of(part: FilePart, files: Mapping[str, bytes]) -> str:
    if part.media_type != PDF and not part.media_type.startswith("image/"):
        raise BatchError(f"A prompt can carry images and PDFs, not {part.media_type}.")
    if part.sha256 not in files:
        raise BatchError(f"The content of a file in the prompt ({part.media_type}) is missing. Plan again.")
    return base64.b64encode(files[part.sha256]).decode()


def data_url(part: FilePart, files: Mapping[str, bytes]) -> str:
    return f"data:{part.media_type};base64,{base64_of(part, files)}"
