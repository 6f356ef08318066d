"""The model behind every route: it decides each row's answer and bills it, live or in a batch."""

from collections.abc import Mapping
from itertools import zip_longest
from random import Random
from threading import Lock
from typing import Any
from zlib import crc32

import msgspec

from perf_dagster.testing.apis import Completion, ModelRequest, Prefix, Question
from perf_dagster.testing.defaults import count_tokens, default_answer, first_tokens
from perf_dagster.testing.http import Request
from perf_dagster.testing.packs import Pack, join_answers, read_pack, row_instance
from perf_dagster.testing.recorder import Recorder
from perf_dagster.testing.script import Answer, Call, Error, Failure, Raw, as_failure
from perf_dagster.testing.settings import Settings
from perf_dagster.testing.vendors import OPENAI, Vendor

MAX_CACHED_PREFIXES = 100_000


class Model:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings  # replaced whole, from any thread
        self.recorder = Recorder()
        self.random = Random(settings.seed)
        self.crash: BaseException | None = None  # the first exception from a test's own function
        self._cached_from: dict[tuple[str, int], float] = {}
        self._configuring = Lock()

    def configure(self, changes: Mapping[str, Any]) -> None:
        with self._configuring:
            self.settings = self.settings.changed(changes)
            if "seed" in changes:
                self.random.seed(self.settings.seed)

    def crashed(self, exception: BaseException) -> Error:
        self.crash = self.crash or exception
        return Error(500, f"The simulated provider, or a function given to it, raised {exception!r}")

    def access_error(self, vendor: Vendor, request: Request) -> Error | None:
        """Why this request is turned away, whatever it asks for."""
        settings = self.settings
        if settings.outage:
            return Error(503, "The service is unavailable.")
        if settings.api_key is not None and request.api_key != settings.api_key:
            return Error(401, "Incorrect API key provided.", "invalid_api_key" if vendor is OPENAI else None)
        return vendor.header_error(request)

    def account_error(self, asked: ModelRequest) -> Error | None:
        settings, vendor = self.settings, asked.api.vendor
        if settings.models is not None and asked.model not in settings.models:
            code = "model_not_found" if vendor is OPENAI else None
            return Error(404, f"The model `{asked.model}` does not exist.", code)
        if settings.batch_only and not asked.batch:
            message = f"The {asked.api.name} operation does not work with the specified model, {asked.model}."
            return Error(400, message, "OperationNotSupported")
        return vendor.out_of_credit if settings.out_of_credit else None

    def receive(self, asked: ModelRequest, now: float, *, throttled: bool = False) -> list[Call]:
        """Count each row as an attempt. Calls cost time to build, so there are none if nobody looks."""
        settings, recorder = self.settings, self.recorder
        watched = settings.record or settings.respond is not None
        headers = asked.request.text_headers() if watched else {}
        calls = []
        pack = read_pack(asked)
        for prompt in pack.prompts if pack else [question.prompt for question in asked.questions]:
            attempt = recorder.attempt(prompt, counts=not throttled) if settings.count_prompts else 1
            if watched:
                calls.append(
                    Call(
                        api=asked.api.name,
                        model=asked.model,
                        prompt=prompt,
                        body=asked.body,
                        headers=headers,
                        path=asked.request.path,
                        batch=asked.batch,
                        attempt=attempt,
                        at=now,
                        throttled=throttled,
                        pack_size=len(pack.ids) if pack else 1,
                    )
                )
        if settings.record:
            recorder.calls += calls
        return calls

    def answer(
        self, asked: ModelRequest, calls: list[Call], now: float, ready_at: float
    ) -> tuple[list[Completion], Failure | None]:
        """What was billed, and what is to be sent in place of the reply, if anything."""
        settings = self.settings
        if settings.failure_rate and self.random.random() < settings.failure_rate:
            return [], Error(500, "The server had an error while processing the request.")

        scripted: list[Any] = []
        failure = None
        if calls and settings.respond is not None:
            try:
                scripted = [_checked(settings.respond(call)) for call in calls]
            except BaseException as exception:  # pytest's failures are not Exceptions
                return [], self.crashed(exception)
            failures = [result for result in scripted if isinstance(result, Failure)]
            failure = min(failures, key=_is_billed, default=None)
            if failure is not None and not _is_billed(failure):
                return [], failure

        if pack := read_pack(asked):
            scripted = [self._answer_pack(asked, pack, scripted)]
        completions = []
        for index, question in enumerate(asked.questions):
            completion = _complete(asked, question, scripted[index] if scripted else None)
            if question.thinks and settings.thinking_tokens:
                _think(question, completion, settings.thinking_tokens)
            if question.prefix is not None:
                self._use_cache(asked.model, question.prefix, completion, now, ready_at)
            self._bill(pack.prompts if pack else [question.prompt], completion, asked.batch)
            completions.append(completion)
        return completions, failure

    def _answer_pack(self, asked: ModelRequest, pack: Pack, scripted: list[Any]) -> Answer:
        instance = row_instance(asked)
        answers = [
            given
            if isinstance(given, Answer)
            else Answer(_default_text(asked, Question(prompt, 0, instance=instance)))
            for prompt, given in zip_longest(pack.prompts, scripted)
        ]
        return join_answers(pack.ids, answers, instance is not None, self.settings.pack_faults, self.random)

    def _use_cache(
        self, model: str, prefix: Prefix, completion: Completion, now: float, ready_at: float
    ) -> None:
        """As with the real ones, an entry can be read only once the call that wrote it has been answered."""
        if prefix.tokens < self.settings.min_cache_tokens:
            return
        tokens = min(prefix.tokens, completion.input_tokens)
        key = (model, prefix.key)
        cached_from = self._cached_from.get(key, float("inf"))
        if cached_from <= now:
            completion.cache_read_tokens = tokens
            self.recorder.stats.cache_read_tokens += tokens
            return
        completion.cache_write_tokens = tokens
        self.recorder.stats.cache_write_tokens += tokens
        if len(self._cached_from) >= MAX_CACHED_PREFIXES:
            self._cached_from.clear()
        self._cached_from[key] = min(cached_from, ready_at)

    def _bill(self, prompts: list[str], completion: Completion, batch: bool) -> None:
        stats = self.recorder.stats
        if self.settings.count_prompts:
            for prompt in prompts:
                self.recorder.note_billed_prompt(prompt)
        else:
            stats.rebilled = None
        stats.input_tokens += completion.input_tokens
        stats.output_tokens += completion.output_tokens
        stats.batch_billed += batch * len(prompts)
        stats.billed += len(prompts)  # last, since other threads wait on it and then read the rest


def _checked(result: object) -> Answer | Failure | None:
    if isinstance(result, dict):
        result = msgspec.json.encode(result).decode()
    if isinstance(result, str):
        return Answer(result)
    if result is None or isinstance(result, Answer):
        return result
    if failure := as_failure(result):
        return failure
    raise TypeError(
        f"respond must return a str, dict, Answer, Error, Drop, Hang, Raw or None, not {result!r}"
    )


def _is_billed(failure: Failure) -> bool:
    return not isinstance(failure, Error) and (not isinstance(failure, Raw) or 200 <= failure.status < 300)


def _default_text(asked: ModelRequest, question: Question) -> str:
    if not asked.api.writes_text:
        return question.prompt
    if question.instance is None:
        return default_answer(question.prompt)
    return msgspec.json.encode(question.instance(crc32(question.prompt.encode()), 0)).decode()


def _complete(asked: ModelRequest, question: Question, answer: Answer | Failure | None) -> Completion:
    if isinstance(answer, Answer):
        input_tokens = question.input_tokens if answer.input_tokens is None else answer.input_tokens
        output_tokens = count_tokens(answer.text) if answer.output_tokens is None else answer.output_tokens
        completion = Completion(answer.text, answer.finish, input_tokens, output_tokens, answer.latency_s)
        completion.confidence = answer.confidence
    else:
        text = _default_text(asked, question)
        completion = Completion(text, "stop", question.input_tokens, count_tokens(text))

    cap = question.output_cap
    if not asked.api.writes_text:
        completion.output_tokens = 0
    elif cap is not None and completion.output_tokens > cap:
        completion.text = first_tokens(completion.text, cap)
        completion.finish = "length"
        completion.output_tokens = cap
    return completion


def _think(question: Question, completion: Completion, tokens: int) -> None:
    """Thinking comes first, and counts towards the cap."""
    completion.output_tokens += tokens
    if question.output_cap is not None and completion.output_tokens > question.output_cap:
        completion.text, completion.finish, completion.output_tokens = "", "length", question.output_cap
