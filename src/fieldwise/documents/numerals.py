"""The number of a list's item, in digits, letters or Roman numerals."""

_ROMAN = tuple(
    zip(
        (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1),
        ["m", "cm", "d", "cd", "c", "xc", "l", "xl", "x", "ix", "v", "iv", "i"],
        strict=True,
    )
)
_MOST_SPELT = 4000  # a larger number is written in digits


def numeral(count: int, form: str) -> str:
    """`form` is as Word names it, such as lowerLetter or upperRoman."""
    if not form.endswith(("Letter", "Roman")) or not 0 < count < _MOST_SPELT:
        return {"none": "", "decimalZero": f"{count:02}"}.get(form, str(count))
    if form.endswith("Letter"):
        rounds, letter = divmod(count - 1, 26)
        text = chr(ord("a") + letter) * (rounds + 1)
    else:
        text = ""
        for value, letters in _ROMAN:
            times, count = divmod(count, value)
            text += letters * times
    return text.upper() if form.startswith("upper") else text
