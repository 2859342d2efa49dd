"""A model that writes at random, and a judge of values that shares no code with fieldwise."""

import zlib
from unittest import mock

import jsonschema
import numpy as np
import regex
from referencing import Registry

from support.stub import stub_model


def random_model(seed, **options):
    """Its logits are noise, fixed by what was written. Delimiters grow likelier, so that most values end soon."""
    delimiters = []

    def logits(runtime, written):
        if not delimiters:
            delimiters.extend(token for token, piece in enumerate(runtime.pieces) if piece[:1] in b'"]},')
        scores = np.random.default_rng([seed, zlib.crc32(written)]).normal(0, 2, runtime.size)
        scores[delimiters] += len(written.rpartition(b"assistant\n")[2]) / 12
        return scores

    return stub_model(logits, **options)


def is_valid(schema, value):
    draft = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    formats = jsonschema.Draft202012Validator.FORMAT_CHECKER
    with mock.patch("re.search", regex.search):  # `re` has no \p{Letter}
        return draft(schema, registry=Registry(), format_checker=formats).is_valid(value)
