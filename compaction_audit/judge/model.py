"""A judge: a model at a URL, asked in one way."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field, replace

from compaction_audit.errors import InputError
from compaction_audit.judge.case import Case
from compaction_audit.judge.client import Client
from compaction_audit.judge.endpoint import Endpoint
from compaction_audit.judge.prompt import PROMPT_VERSION, SCHEMA, Answer, DiscardedError, messages_for, read_answer
from compaction_audit.judge.record import load_record
from compaction_audit.masking import mask_secrets, printable
from compaction_audit.models.cache import ResultCache, key_of

DEFAULT_TIMEOUT = 120.0

_LONGEST_TIMEOUT = 86_400
_CACHE = ResultCache("judge", most_bytes=32 * 2**20)


@dataclass(frozen=True)
class Judge:
    endpoint: Endpoint
    model: str
    client: Client = field(compare=False, repr=False)
    gates: bool = False

    @property
    def fingerprint(self) -> str:
        """What a calibration and a cached answer hold for."""
        return key_of(self.endpoint.url, self.model, str(PROMPT_VERSION)).hex()[:16]

    @property
    def signature(self) -> str:
        return f"judge:{self.model}@{self.fingerprint[:8]}|judge-prompt:{PROMPT_VERSION}"

    def __str__(self) -> str:
        return f"{self.model} at {self.endpoint}"

    def ask(self, case: Case) -> Answer:
        """Raises NoAnswerError. Only an answer that counts is cached, so the next run tries the others again."""
        case = case.through(self._masked)  # It may come from a labels file, which anyone can edit.
        key = key_of(self.fingerprint, *(message["content"] for message in messages_for(case)))
        with contextlib.suppress(KeyError, ValueError):
            return Answer.model_validate_json(_CACHE.read([key])[key])
        try:
            answer = self._ask_once(case)
        except DiscardedError as error:
            answer = self._ask_once(case, error)
        _CACHE.write({key: answer.model_dump_json().encode()})
        return answer

    def _ask_once(self, case: Case, after: DiscardedError | None = None) -> Answer:
        return read_answer(self.client.chat(messages_for(case, after=after), SCHEMA), case, self._masked)

    def _masked(self, text: str) -> str:
        return mask_secrets(self.endpoint.without_key(printable(text)))


def choose_judge(url: str | None, model: str | None, timeout: float | None = None) -> Judge | None:
    """The judge that the options name, with what is on record for it. Nothing is sent yet."""
    if url is None and model is None and timeout is None:
        return None
    if not url or not model or not model.strip():
        hint = "for Ollama: --judge-url http://localhost:11434/v1 --judge-model NAME"
        raise InputError("a judge needs both --judge-url and --judge-model", hint=hint)
    if timeout is not None and not 0 < timeout <= _LONGEST_TIMEOUT:
        raise InputError("--judge-timeout is out of range", hint=f"give seconds, above 0 and up to {_LONGEST_TIMEOUT}")
    endpoint, model = Endpoint.at(url), model.strip()
    judge = Judge(endpoint, model, Client(endpoint, model, timeout or DEFAULT_TIMEOUT))
    record = load_record(judge.fingerprint)
    return replace(judge, gates=record is not None and record.gates)
