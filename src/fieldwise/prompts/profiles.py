"""All the words and constants that move a probability, by version. docs/accuracy.md has the method behind them."""

from dataclasses import dataclass

Turns = tuple[tuple[str, str], ...]  # worked examples, as (text, answer), about nothing in any user's schema


@dataclass(frozen=True, slots=True, kw_only=True)
class Asking:
    """The careful reading, and how it is weighed against the cheap one. All figures are in log-odds."""

    task: str = "Answer the question about the text with Yes or No, or with one of the options if it gives some."
    most_shown: int = 6  # of a choice's options, the likeliest by the cheap reading

    # For a boolean: the weight of the cheap reading, that of the careful one, that of the logarithm of the number
    # of booleans in the schema (the more there are, the fewer are true), and a constant.
    cheap_boolean: tuple[float, float, float, float] = (0.5, 0.0, -1.35, 1.9)
    careful_boolean: tuple[float, float, float, float] = (0.15, 0.55, -0.85, 2.4)
    lone_boolean: tuple[float, float, float, float] = (0.0, 0.6, 0.0, 1.3)  # with no cheap reading
    most_booleans: int = 48  # more than this count as this many

    cheap_weight: float = 0.6  # the reciprocal of a temperature, for a choice that is read only cheaply
    choice_weights: tuple[float, float] = (0.4, 0.4)  # for one that is read both ways
    scale_weights: tuple[float, float] = (0.2, 0.35)  # the same for an ordered one
    retrieval_weight: float = 0.8  # for a long list that is not asked
    reranking_weights: tuple[float, float] = (0.45, 0.75)  # its retrieval scores, and the answers about each option
    toward_ends: float = 3.0  # models shun the ends of a scale: always when asked, and also on a long one when not
    long_scale: int = 5
    against_not_stated: float = 3.0  # as an option of a full question, which only an independent field has
    toward_unstated: float = -2.5  # for null, where a required field is read as if it could be null

    # For the lead of a nullable choice's best option over null: the weight of the cheap lead, that of the logarithm
    # of its share among the options (a guess is spread over several), that of its confirmation, and a constant.
    cheap_presence: tuple[float, float, float, float] = (0.6, 1.2, 0.0, 0.0)
    confirmed_presence: tuple[float, float, float, float] = (0.35, 1.7, 0.75, 1.7)
    sure_of_presence: float = 4.0  # with effort "auto", a smaller cheap lead is confirmed

    # A nullable string or number is weighed again once it is written.
    least_written: float = -1.0  # one that starts below this is not written at all
    # The weight of the odds that it started with, that of its words' log-probability, and a constant.
    written_string: tuple[float, float, float] = (0.5, 1.6, 0.4)
    sure_of_string: float = 1.5  # with effort "auto", one that is nearer to even is confirmed by a question
    confirmation_weight: float = 0.3
    toward_null_if_taken: float = 2.7  # where a likelier field has the same words
    toward_null_if_echoed: float = 3.5  # where it is most of the text, which a model copies when it finds nothing

    # With effort "auto", an answer that leads by less than this is asked in full.
    sure: float = 3.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Copying:
    """Values are written as they are printed, and converted afterwards."""

    task: str = (
        "You fill in fields from a text and reply with one JSON object. Copy a value exactly as the text has it, in "
        "the text's own language, and only the words that make up the value. "
        "Use false or null for whatever the text does not say."
    )
    words: Turns = (
        (
            """The text: A request to a travel agent.

Fields:
- traveller: Who is travelling. string or null
- origin: The city that the trip starts from. string or null
- destination: The city that the trip goes to. string or null
- country: The country. string or null
- airline: The name of the airline. string or null
- transport: The kind of transport. string or null
- when: The date or time. string or null
- cabin: The class of travel. Options: ["business", "economy", null]

Text:
need a night train to Lyon for my two sons next friday at 9 pm""",
            '{"traveller": "my two sons", "origin": null, "destination": "Lyon", "country": null, "airline": null, '
            '"transport": "night train", "when": "next friday at 9 pm", "cabin": null}',
        ),
        (
            "Text:\nQuiero volar con Iberia a Alemania mañana por la tarde",
            '{"traveller": null, "origin": null, "destination": null, "country": "Alemania", "airline": "Iberia", '
            '"transport": null, "when": "mañana por la tarde", "cabin": null}',
        ),
    )
    documents: Turns = (
        (
            """The text: A delivery note.

Fields:
- sender: Who sends the goods. string or null
- address: The sender's address. string or null
- sent: The day of sending. date as printed or null
- boxes: How many boxes there are. number as printed or null
- goods: list of {"name": string, "count": number as printed, "worth": number as printed (For the whole line.)}
- fee: number as printed or null
- duty: How much duty is owed. number as printed or null

Text:
MILL LANE TIMBER CO.
Unit 4, Old Wharf,
27 Mill Lane
LS9 8AB Leeds
Tel 0113 496 0000  Sent 03.11.24, in two boxes
Oak boards, planed | 12 | 180,00 | 2.160,00
3 x Screws | 150,00
Together | 2.310,00
Duty 4% | 92,40
Deposit | 500,00""",
            '{"sender": "MILL LANE TIMBER CO.", "address": "Unit 4, Old Wharf, 27 Mill Lane LS9 8AB Leeds", '
            '"sent": "03.11.24", "boxes": 2, "goods": [{"name": "Oak boards, planed", "count": 12, '
            '"worth": "2.160,00"}, {"name": "Screws", "count": 3, "worth": "150,00"}], "fee": null, "duty": "92,40"}',
        ),
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class Windows:
    """Lengths are in bytes of UTF-8, of which a token has about four."""

    longest_whole: int = 6000
    size: int = 3000
    overlap: int = 400
    read: int = 2  # how many of its nearest windows a field is read in, beside the first
    sharpness: float = 6.0  # log-odds of a window's say, for a difference of 1 in nearness


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdicts:
    """A statement with three options, one from each of these, is a verdict. Lengths are in bytes of UTF-8."""

    affirming: tuple[str, ...] = ("yes", "true", "entailed", "entailment", "supported", "supports")
    denying: tuple[str, ...] = ("no", "false", "contradicted", "contradiction", "refuted", "refutes")
    silent: tuple[str, ...] = (
        *("not mentioned", "not stated", "not specified", "not addressed", "unspecified", "unknown", "unclear"),
        *("neutral", "not enough info", "not enough information"),
    )
    longest_whole: int = 2400  # a text in which there is too little to choose from is read as for any choice
    size: int = 1200  # of the passages that a statement is judged on
    most: int = 12  # passages
    toward_affirming: float = 1.0  # log-odds against denying, since the model also says no where it is unsure
    # For the log-odds that the text does either: the weight of the lead of one over the other, that of the nearest
    # passage's score, and a constant.
    speaks: tuple[float, float, float] = (0.3, 4.8, -4.65)
    usual_cosine: float = 0.55  # what that score lacks where there is no embedder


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

    asking: Asking | None = None
    copying: Copying | None = None
    windows: Windows | None = None
    verdicts: Verdicts | None = None
    early_exit: bool = False  # see `Segment.shallow`
    multilingual: bool = False  # whether the default embedder gives way for a text that is not English


_SECOND = PromptProfile(
    version=2,
    toward_false=0.0,
    toward_null=0.5,
    unlisted_share=1.0,
    most_shown_by_words=6,
    shortlist_margin=5.0,
    asking=Asking(),
    copying=Copying(),
    windows=Windows(),
    verdicts=Verdicts(),
    early_exit=True,
    multilingual=True,
)

PROFILES = {profile.version: profile for profile in [PromptProfile(), _SECOND]}
LATEST = PROFILES[max(PROFILES)]
