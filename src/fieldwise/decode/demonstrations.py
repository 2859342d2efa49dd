"""Worked examples about nothing in any user's schema. They sit in the cached prompt and show the model the job."""

# Answered with false and null throughout, it shows that those are answers too.
UNRELATED_TEXT = "The weather was mild on the day of the parade."

# A schema of one field has no such answer to show, so the model sees another schema filled in first.
OTHER_SCHEMA_TASK = (
    "You fill in fields from a text and reply with one JSON object. "
    "Use false or null for whatever the text does not say."
)
OTHER_SCHEMA = (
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
)

# For fields that are asked one at a time, after the text.
QUESTION_TASK = "Answer the question about the text. Reply with one JSON object."
QUESTIONS = (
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
