"""The prompts' fixed words, and worked examples about nothing in any user's schema."""

Turns = tuple[tuple[str, str], ...]  # (text, answer)

TASK = "Extract the fields below from the user's text and reply with one JSON object."
NOT_STATED = "Give every field. Use false or null for whatever the text does not say."
TRAINED_TASK = f"{TASK} Use false or null for whatever the text does not say."
ASKING_TASK = "Answer the question about the text with Yes or No, or with one of the options if it gives some."
# Answered with false and null throughout, it shows that those are answers too.
UNRELATED_TEXT = "The weather was mild on the day of the parade."
# What a field answers to these is its label prior.
NEUTRAL_TEXTS = (
    "The museum opens a new wing in spring.",
    "ok",
    "I was reading about how rivers form valleys.",
    "Can you tell me more about it?",
)

# A schema of one field has no empty answer to show, so the model sees another schema filled in first.
OTHER_SCHEMA_TASK = (
    "You fill in fields from a text and reply with one JSON object. "
    "Use false or null for whatever the text does not say."
)
OTHER_SCHEMA: Turns = (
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

# For independent fields, which are described after the text.
QUESTION_TASK = "Answer the question about the text. Reply with one JSON object."
QUESTIONS: Turns = (
    ("Text: We fly to Oslo next week.\n\nairline: The airline. string or null", '{"airline": null}'),
    (
        "Text: The parcel arrived on Monday with a cracked lid.\n\nIs the writer asking for a refund? true or false?",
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

# Values are written as they are printed, and converted afterwards.
COPYING_TASK = (
    "You fill in fields from a text and reply with one JSON object. Copy a value exactly as the text has it, in "
    "the text's own language, and only the words that make up the value. "
    "Use false or null for whatever the text does not say."
)
COPIED_WORDS: Turns = (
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
COPIED_AMOUNTS: Turns = (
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
- due: When to pay. date as printed or null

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
Deposit | 500,00
Please settle within ten days""",
        '{"sender": "MILL LANE TIMBER CO.", "address": "Unit 4, Old Wharf, 27 Mill Lane LS9 8AB Leeds", '
        '"sent": "03.11.24", "boxes": 2, "goods": [{"name": "Oak boards, planed", "count": 12, '
        '"worth": "2.160,00"}, {"name": "Screws", "count": 3, "worth": "150,00"}], "fee": null, "duty": "92,40", '
        '"due": "within ten days"}',
    ),
)
