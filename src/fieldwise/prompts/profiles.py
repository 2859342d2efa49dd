"""All the words and constants that move a probability, by version. docs/accuracy.md has the method behind them."""

from dataclasses import dataclass

Turns = tuple[tuple[str, str], ...]  # worked examples, as (text, answer), about nothing in any user's schema


@dataclass(frozen=True, slots=True, kw_only=True)
class PromptProfile:
    """The defaults are version 1. Tasks and unfinished runs store `version`, so a released profile never changes."""

    version: int = 1

    task: str = "Extract the fields below from the user's text and reply with one JSON object."
    not_stated: str = "Give every field. Use false or null for whatever the text does not say."
    # Answered with false and null throughout, it shows that those are answers too.
    unrelated_text: str = "The weather was mild on the day of the parade."
    # A schema of one field has no such answer to show, so the model sees another schema filled in first.
    other_schema_task: str = (
        "You fill in fields from a text and reply with one JSON object. "
        "Use false or null for whatever the text does not say."
    )
    other_schema: Turns = (
        (
            """The text: A note about a delivery.

Fields:
- late: Did it arrive late? true or false
- problem: What went wrong. Options: ["breakage", "delay", "wrong address"]
- damaged: Is something damaged? true or false
- size: The size of the parcel. Options: ["large", "small", null]
- item: What was delivered. string or null
- city: The city. string or null

Text:
The desk lamp came with a cracked shade.""",
            '{"late": false, "problem": "breakage", "damaged": true, "size": null, "item": "desk lamp", "city": null}',
        ),
    )
    # For fields that are asked one at a time, after the text.
    question_task: str = "Answer the question about the text. Reply with one JSON object."
    questions: Turns = (
        ("Text: We fly to Oslo next week.\n\nairline: The airline. string or null", '{"airline": null}'),
        (
            "Text: The parcel arrived on Monday with a cracked lid.\n\n"
            "Is the writer asking for a refund? true or false?",
            '{"answer": false}',
        ),
        (
            "Text: Our team won the final 3-1 last night.\n\n"
            'The topic. Choose the best of ["Cooking", "Politics", "Science", "Sport", "Travel"]',
            '{"answer": "Sport"}',
        ),
        (
            "Text: The ferry runs twice a day in summer and once a day in winter.\n\n"
            "Does the ferry run all year? true or false?",
            '{"answer": true}',
        ),
        (
            "Text: my laptop will not switch on since the update\n\n"
            'What the writer wants. Choose the best of ["AskPrice", "ReportFault", "ReturnItem", "TrackOrder"]',
            '{"answer": "ReportFault"}',
        ),
    )

    # Texts about nothing in particular. What a field answers to them is its label bias.
    neutral_texts: tuple[str, ...] = (
        "The museum opens a new wing in spring.",
        "ok",
        "I was reading about how rivers form valleys.",
        "Can you tell me more about it?",
    )
    bias_trust: float = 0.7  # "other" is the right answer to those texts, so only part of the bias is believed
    # Each field is read as if the model had chosen to write it first, which suggests that it is true or stated.
    # These log-odds take that back.
    toward_null: float = 2.0
    toward_false: float = 2.0
    unlisted_share: float = 0.5  # of that, for a field with no listed options to tempt the model

    long_list: int = 32  # more options than this, and the model chooses worse than the embedder does
    most_shown: int = 6
    most_shown_by_words: int = 16
    shortlist_margin: float = 4.0  # log-odds behind the best retrieval score, beyond which a vote could not matter
    # Log-odds for a cosine of 1 between embeddings, between words, and between words with digits in them.
    retrieval_weights: tuple[float, float, float] = (25.0, 2.5, 5.0)
    vote_weight: float = 0.35


PROFILES = {profile.version: profile for profile in [PromptProfile()]}
LATEST = PROFILES[max(PROFILES)]
