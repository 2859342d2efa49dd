"""A string that the model copied badly from the text."""

import unicodedata
from difflib import SequenceMatcher, get_close_matches

import regex

from fieldwise.schema.keywords import Schema
from fieldwise.values.places import WORDS

_ALIKE, _ALIKE_WORDS = 0.9, 0.7  # the share of letters in common, in the whole and in each word
_FEWEST_LETTERS, _MOST_WORDS, _MOST_STARTS = 10, 40, 12
_SLACK = (0, -1, 1)  # words that were joined or split
_ACCENTS = regex.compile(r"[\u0300-\u036f]")
_NO_VALUE = regex.compile(r"null|none|n a|unknown|not (?:stated|given|specified)")


def respelt_places(piece: str, text: str) -> list[tuple[int, int]]:
    """Where the text has the piece but for a few letters, or a short piece but for its accents."""
    words = [_bare(word) for word in WORDS.findall(piece)]
    letters = "".join(words)
    if not 0 < len(words) <= _MOST_WORDS:
        return []
    alike = _ALIKE if len(letters) >= _FEWEST_LETTERS else 1.0
    found = list(WORDS.finditer(text))
    folded = [_bare(word[0]) for word in found]
    positions: dict[str, list[int]] = {word: [] for word in words}
    for index, word in enumerate(folded):
        if word in positions:
            positions[word].append(index)
    if alike < 1 and not any(positions.values()):
        near = get_close_matches(longest := max(words, key=len), set(folded), cutoff=_ALIKE_WORDS)
        positions[longest] = [index for index, word in enumerate(folded) if word in near]
    rarest_first = sorted(enumerate(words), key=lambda item: len(positions[item[1]]))
    starts = list(dict.fromkeys(at - offset for offset, word in rarest_first for at in positions[word]))[:_MOST_STARTS]
    runs = {(start + a, start + len(words) + b) for start in starts for a in _SLACK for b in _SLACK}
    matcher, scored = SequenceMatcher(b=letters, autojunk=False), []
    for first, last in sorted(run for run in runs if 0 <= run[0] < run[1] <= len(found)):
        matcher.set_seq1("".join(folded[first:last]))
        if matcher.quick_ratio() >= alike and (ratio := matcher.ratio()) >= alike:
            scored.append((ratio, (found[first].start(), found[last - 1].end())))
    best = max((ratio for ratio, _ in scored), default=0.0)
    return [place for ratio, place in scored if ratio == best]


def is_respelling(written: str, piece: str) -> bool:
    """Whether only spelling parts them. "South Africa" is another form of "South African", and not a bad copy."""
    ours, theirs = WORDS.findall(written), WORDS.findall(piece)
    if _bare("".join(ours)) == _bare("".join(theirs)):
        return True
    if len(ours) != len(theirs):  # a word was added or left out, as a short one may well be
        return False
    return all(map(_is_same_word, ours, theirs))


def _is_same_word(ours: str, theirs: str) -> bool:
    a, b = _bare(ours), _bare(theirs)
    if a != b and (a.startswith(b) or b.startswith(a)):
        return theirs.isupper()
    return SequenceMatcher(a=a, b=b).ratio() >= _ALIKE_WORDS


def says_no_value(written: str, description: str) -> bool:
    """For a string that the text lacks. A description may ask for just that, as in 'The coupon, or "none"'."""
    words = spaced_words(written)
    return bool(_NO_VALUE.fullmatch(words.strip())) and words not in spaced_words(description)


def is_cut(piece: str, text: str, schema: Schema) -> bool:
    """Whether a copy of several words ends only because `maxLength` let it go no further."""
    if len(piece) != schema.get("maxLength") or " " not in piece or "pattern" in schema:
        return False
    copied = r"\W{0,40}".join(map(regex.escape, WORDS.findall(piece)))
    return bool(copied) and not regex.search(rf"(?im){copied}[^\w\n]*?(?:$|[|\t]|  )", text)


def spaced_words(text: str) -> str:
    """In lower case, with a space on either side of each, so that `in` finds whole words."""
    return f" {' '.join(WORDS.findall(text.casefold()))} "


def _bare(word: str) -> str:
    """With no case, accents, ligatures or full-width forms."""
    return word.lower() if word.isascii() else _ACCENTS.sub("", unicodedata.normalize("NFKD", word)).casefold()
