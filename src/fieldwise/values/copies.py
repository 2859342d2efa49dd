"""A string that the model copied from the text, badly, or from the prompt."""

from difflib import SequenceMatcher

import regex

from fieldwise.values.places import WORDS

_ALIKE, _ALIKE_WORDS = 0.9, 0.7  # the share of letters in common, in the whole and in each word
_FEWEST_LETTERS, _MOST_WORDS, _MOST_STARTS = 10, 40, 12
_SLACK = (0, -1, 1)  # words that were joined or split
_TYPE = r"(?:list of )?(?:string|number|integer|date|time|date and time|any value|words|pieces)"
_PLACEHOLDER = regex.compile(
    rf"{_TYPE}(?: as printed| copied from the text)?(?: or null)?|null|none|n a|unknown|not (?:stated|given|specified)"
)


def respelt_places(piece: str, text: str) -> list[tuple[int, int]]:
    """Where the text has the piece but for a few letters. At least one of its words must be there as it is."""
    words = [word.casefold() for word in WORDS.findall(piece)]
    letters = "".join(words)
    if len(letters) < _FEWEST_LETTERS or len(words) > _MOST_WORDS:
        return []
    found = list(WORDS.finditer(text))
    folded = [word[0].casefold() for word in found]
    positions: dict[str, list[int]] = {word: [] for word in words}
    for index, word in enumerate(folded):
        if word in positions:
            positions[word].append(index)
    rarest_first = sorted(enumerate(words), key=lambda item: len(positions[item[1]]))
    starts = list(dict.fromkeys(at - offset for offset, word in rarest_first for at in positions[word]))[:_MOST_STARTS]
    runs = {(start + a, start + len(words) + b) for start in starts for a in _SLACK for b in _SLACK}
    matcher, scored = SequenceMatcher(b=letters, autojunk=False), []
    for first, last in sorted(run for run in runs if 0 <= run[0] < run[1] <= len(found)):
        matcher.set_seq1("".join(folded[first:last]))
        if matcher.quick_ratio() >= _ALIKE and (ratio := matcher.ratio()) >= _ALIKE:
            scored.append((ratio, (found[first].start(), found[last - 1].end())))
    best = max((ratio for ratio, _ in scored), default=0.0)
    return [place for ratio, place in scored if ratio == best]


def is_respelling(written: str, piece: str) -> bool:
    """Whether only spelling parts them. "South Africa" is another form of "South African", and not a bad copy."""
    ours, theirs = WORDS.findall(written), WORDS.findall(piece)
    if "".join(ours).casefold() == "".join(theirs).casefold():
        return True
    if len(ours) != len(theirs):  # a word was added or left out, as a short one may well be
        return False
    return all(map(_is_same_word, ours, theirs))


def _is_same_word(ours: str, theirs: str) -> bool:
    a, b = ours.casefold(), theirs.casefold()
    if a != b and (a.startswith(b) or b.startswith(a)):
        return theirs.isupper()
    return SequenceMatcher(a=a, b=b).ratio() >= _ALIKE_WORDS


def is_from_prompt(written: str, name: str, description: str) -> bool:
    """For a string that the text lacks: whether it names a type, says "no value", or repeats its field's own line."""
    words, described = _plain(written), _plain(description)
    if _PLACEHOLDER.fullmatch(words):
        return f" {words} " not in f" {described} "  # as in 'The coupon, or "none"'
    return bool(words) and (words in (_plain(name), described) or words.endswith(" or null"))


def _plain(text: str) -> str:
    return " ".join(WORDS.findall(text.casefold()))
