"""OpenAI's Files API."""

from email import message_from_bytes, message_from_string

from perf_dagster.testing.apis import Body
from perf_dagster.testing.batches.collection import Collection, Stored, page
from perf_dagster.testing.http import Request
from perf_dagster.testing.model import Model
from perf_dagster.testing.script import Rejected

MAX_BATCH_FILE_BYTES = 200 * 10**6
LIFETIME_S = 30 * 24 * 3600


class File(Stored):
    def __init__(self, owner: str, name: str, purpose: str, content: bytes) -> None:
        super().__init__("file-", owner)
        self.name = name
        self.purpose = purpose
        self.content = content

    def describe(self) -> Body:
        return {
            "id": self.id,
            "object": "file",
            "bytes": len(self.content),
            "created_at": int(self.created_at),
            "expires_at": int(self.created_at) + LIFETIME_S,
            "filename": self.name,
            "purpose": self.purpose,
            "status": "processed",
            "status_details": None,
        }


class OpenAIFiles:
    def __init__(self, model: Model) -> None:
        self.collection = Collection[File](model, "file")
        self._model = model

    def store(self, file: File) -> File:
        self.collection.items[file.id] = file
        self._model.recorder.stats.files += 1
        return file

    def upload(self, request: Request) -> Body:
        form = _form(request)
        if "file" not in form or "purpose" not in form:
            raise Rejected(400, "The form needs the fields 'file' and 'purpose'.")
        name, content = form["file"]
        purpose = form["purpose"][1].decode(errors="replace")
        if purpose == "batch":
            limit = self._model.settings.batch_max_bytes or MAX_BATCH_FILE_BYTES
            if len(content) > limit:
                raise Rejected(413, f"The file has {len(content)} bytes; the limit for a batch is {limit}.")
            if not name.endswith(".jsonl"):
                raise Rejected(400, "Invalid file format for Batch API. Must be .jsonl")
        return self.store(File(request.api_key, name, purpose, content)).describe()

    def get(self, request: Request, file_id: str) -> Body:
        return self.collection.get(request, file_id).describe()

    def content(self, request: Request, file_id: str) -> bytes:
        return self.collection.get(request, file_id).content

    def list(self, request: Request) -> Body:
        query = request.query()
        files = [
            file
            for file in self.collection.newest_first(request)
            if query.get("purpose") in (None, file.purpose)
        ]
        return {"object": "list", **page(files, query, default_limit=10_000, max_limit=10_000)}

    def delete(self, request: Request, file_id: str) -> Body:
        del self.collection.items[self.collection.get(request, file_id).id]
        self._model.recorder.stats.files -= 1
        return {"id": file_id, "object": "file", "deleted": True}


def _form(request: Request) -> dict[str, tuple[str, bytes]]:
    """Each field's file name and content. `email` reads only the headers: it is too slow for 200 MB."""
    content_type = request.text_headers().get("content-type", "")
    boundary = message_from_string(f"content-type: {content_type}").get_boundary()
    if not boundary:
        raise Rejected(400, "The body must be multipart/form-data.")
    fields = {}
    for part in request.body.split(b"--" + boundary.encode("latin-1"))[1:-1]:
        head, _, content = part.partition(b"\r\n\r\n")
        headers = message_from_bytes(head.lstrip())
        name = str(headers.get_param("name", header="content-disposition"))
        fields[name] = (headers.get_filename(""), content.removesuffix(b"\r\n"))
    return fields
