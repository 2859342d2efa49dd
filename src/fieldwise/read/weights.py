"""The readout's weights. `readout.json` holds the shipped ones, and a task file its own."""

import json
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

Two = tuple[float, float]
Three = tuple[float, float, float]
Four = tuple[float, float, float, float]


@dataclass(frozen=True, slots=True, kw_only=True)
class Weights:
    """In log-odds. A "keyed" score is read after the field's JSON key, and an "asked" one after a full question."""

    prior_trust: float  # "other" is the right answer to a neutral text, so only part of a label prior is believed
    toward_null: float  # a field is read as if the model chose to write it first, which suggests that it is stated
    toward_unstated: float  # for null, where a required field is read as if it could be null
    against_not_stated: float  # as an option of a full question
    sure: float  # with effort "auto", an answer that leads by less is asked in full

    # Of the keyed odds, the asked odds, the logarithm of the schema's number of booleans, and a constant.
    keyed_boolean: Four
    combined_boolean: Four
    asked_boolean: Four
    most_booleans: int

    keyed_choice: float  # the reciprocal of a temperature
    combined_choice: Two  # of the keyed and the asked scores
    combined_scale: Two
    toward_ends: float  # models shun the ends of a scale: always when asked, and on a long one also when keyed
    long_scale: int

    retrieval: Three  # of a cosine between embeddings, between words, and between words with digits in them
    retrieved_choice: float  # the reciprocal of a temperature, for a long list that is not reranked
    shortlist_margin: float  # behind the best retrieval score
    rerank: Two  # of the retrieval scores, and of the answers about each option

    # For a nullable choice's lead over null: of the keyed lead, the best option's log-share, its confirmation, and 1.
    keyed_presence: Four
    confirmed_presence: Four
    sure_of_presence: float

    least_written: float  # a nullable string or number that starts below this is not written at all
    written_string: Three  # of the odds that it started with, its words' log-probability, and 1
    sure_of_string: float
    confirmed_string: float
    toward_null_if_taken: float  # where a likelier field has the same words
    toward_null_if_echoed: float  # where it is most of the text, which a model copies when it finds nothing

    affirming: Four  # as `asked_boolean`, but for a verdict, since the model also says no where it is unsure
    speaks: Three  # that a text affirms or denies: of the lead of either, the nearest passage's score, and 1


def read_weights(document: str) -> Weights:
    values: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in json.loads(document).items()}
    return Weights(**values)


SHIPPED = read_weights((files(__package__) / "readout.json").read_text())
