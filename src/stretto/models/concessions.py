"""Parts of a request that some servers reject and that we can do without. A model learns them from the rejection."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from ..core.errors import ModelError
from ..core.frame import current
from .wire import Json

_SCHEMA_COMPLAINT = (
    r"schema|response_format|output_config(\.format|:)|text\.format|json_object|grammar|structured output"
)
_ABOUT_A_TOOL = r"schema for function|tools[.\[]\d"
_UNSUPPORTED = r"(unsupported|not support|not permitted|deprecated|may only)"
_FIELD_COMPLAINTS = {
    "stream_options": r"stream_options",
    "include": r"encrypted.content|['\"`]include\b",
    "max_tokens": r"use .max_completion_tokens",
    "temperature": rf"temperature.*{_UNSUPPORTED}|{_UNSUPPORTED}.*temperature",
}


class Concessions:
    """What one model's server would not take."""

    def __init__(self) -> None:
        self.fields: set[str] = set()
        self._schemas: set[str] = set()

    def learn(self, error: ModelError, body: Json, schema: Mapping[str, Any] | None) -> None:
        """If the error objects to a field of the body or to the schema, have the request retried at once without it."""
        said = error.message[:2000].lower()
        fields = {field for field, pattern in _FIELD_COMPLAINTS.items() if field in body and re.search(pattern, said)}
        if fields:
            self.fields |= fields
        elif schema is not None and re.search(_SCHEMA_COMPLAINT, said) and not re.search(_ABOUT_A_TOOL, said):
            self._schemas.add(json.dumps(schema))
        else:
            return
        error.retryable, error.retry_after, error.fix = True, 0, "Try again: the next request does without it."

    def allows(self, schema: Mapping[str, Any]) -> bool:
        return not self._schemas or json.dumps(schema) not in self._schemas

    def apply(self, body: Json) -> None:
        for field in self.fields & body.keys():
            value = body.pop(field)
            if field == "max_tokens":
                body["max_completion_tokens"] = value
            elif field == "temperature" and (frame := current.get()):
                warning = f"{body['model']} takes no temperature, so it was left out"
                if not any(text.endswith(warning) for text in frame.warnings or ()):
                    frame.warn(warning)
