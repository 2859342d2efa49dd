"""Numbers and amounts of money, with any of the usual separators and signs."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Context, Decimal
from functools import cache, cached_property
from typing import Any, NamedTuple

import regex
from babel.numbers import get_currency_precision, list_currencies

from fieldwise.core.words import UNSPACED
from fieldwise.values.locales import Conventions, currency_signs, named_in, of_language
from fieldwise.values.mention import BIDI, NBSP, RANGE_LINK, Printed
from fieldwise.values.scales import ENGLISH_POWERS, PREFIX_POWERS, Scale, scale_named

_LONGEST = 60  # characters
_EXACT = Context(prec=3 * _LONGEST)
_REACH = 24  # characters on either side that can bear on a number
_OTHER = {".": ",", ",": "."}

# Groups of three between spaces; cents set apart by a scan or by the sign, as in 45€50; or digits with any marks.
_RUN = regex.compile(
    rf"(?<!\d[/:-]|\b[A-QS-Z])[1-9]\d{{0,2}}(?:[ {NBSP}]\d{{3}}){{1,6}}(?:[.,]\d++)?+(?![.,/:]?\d|-\d)"
    r"|(?<scanned>\d{1,6}+(?: \.\d\d(?![.,]?\d)|\. \d\d(?= *(?:[\r\n]|$))|€\d\d(?![.,]?\d)))"
    r"|(?:(?<![^\s($€£-])\.)?\d++(?:[.,'٫٬]\d++)*+"
)
_GROUPED = regex.compile(
    rf"(?<whole>[1-9]\d{{0,2}}(?<group>[,.'٬ {NBSP}])(?:(?:\d{{3}}(?:\g<group>|{NBSP}))*|(?:\d\d\g<group>)+)\d{{3}})"
    r"(?:(?!\g<group>)(?<mark>[.,٫])(?<fraction>\d+))?"
)
_PLAIN = regex.compile(r"(?<whole>\d*)(?<group>)(?:(?<mark>[.,٫])(?<fraction>\d+))?")
_TWO_WAYS = regex.compile(r"[1-9]\d{0,2}[.,]\d{3}")

# Beside those of the CLDR.
_SIGNS = r"Rs?|S/|S?Fr|Kr|lei|TL|лв|щ\.д|руб|[Ee]uros?|[Dd]ollars?|[Pp]ounds?|[Yy]en"
_WHOLE_CURRENCIES = ("¥", "￥", "円", "₩", "￦", "원", "₫", "Rp", "Ft")
_GAP = rf"{BIDI}*[ {NBSP}]?{BIDI}*"
_SPELT_OUT = regex.compile(
    r"(?ri)\b(?:dollars?|euros?|pounds?|sterling|francs?|rupees|yen|cents|only|hundred|thousand|[mb]illion|ten|eleven"
    r"|twelve|\w+teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|one|two|three|four|five|six|seven|eight|nine)\s*"
)
# Not the dash of "Coffee - 3.50", nor a bullet.
_LOOSE_DASH = regex.compile(r"(?r)(?:[:|] ?|\S(?:  +|\t))(?<minus>-) ")
# Money owed to the reader of a bill, but a plain deposit on a bank's statement.
_CREDIT = regex.compile(rf"[ {NBSP}]{{0,2}}CR\b")
_SCALE = regex.compile(
    rf"[eE](?<exponent>[+-]?\d\d?)\b|(?<part>[¼½¾])|\.?(?<cents>[⁰¹²³⁴-⁹]{{2}})(?![⁰¹²³⁴-⁹])"
    rf"|(?<gap>(?: de)?[ {NBSP}])?(?<word>\p{{L}}[\p{{L}}\p{{M}}]{{0,15}})\b"
)
_WORD_FOLLOWS = regex.compile(r" \p{L}")
_RANGE = regex.compile(rf"{RANGE_LINK}(?:[A-Z]{{0,3}}\p{{Sc}})?")
_MINUS_AND_WORD = regex.compile(r"(?r)(?<![\w-])-\p{Lu}\p{L}{0,3}\.? ?")  # a bullet, or a currency that is not known
_MYRIADS = {"兆": 12, "億": 8, "亿": 8, "억": 8, "万": 4, "萬": 4, "만": 4, "千": 3, "천": 3, "百": 2, "백": 2}
_MYRIAD = regex.compile(rf"(?<digits>\d{{1,4}}+(?:,\d{{3}})?(?:\.\d{{1,4}})?)(?<units>[{''.join(_MYRIADS)}]{{0,2}})")


@dataclass(frozen=True, slots=True)
class _Digits:
    """A number without what stands around it. `mark` is the decimal mark that it has or implies."""

    start: int
    end: int
    value: Decimal
    mark: str = ""
    group: str = ""
    two_ways: bool = False  # 1.234, whose `value` takes the mark as decimal
    ambiguous: bool = False


class _Affixes(NamedTuple):
    before: Any  # matched backwards
    after: Any
    scaled_currency: Any  # after a number: the k of 20 k€


class _Factor(NamedTuple):
    """What follows the digits, up to `end`, and changes their value."""

    end: int
    power: int | None = None
    fraction: Decimal = Decimal(0)
    is_word: bool = False
    ambiguous: bool = False


def find_numbers(text: str, locale: Conventions | None, description: str) -> list[Printed]:
    """`text` is folded."""
    return list(_Reader(text, locale, description).numbers())


def only_number(text: str, locale: Conventions | None) -> Printed | None:
    """`text` is folded. Since it is one cell, its spaces part no two numbers and its signs are no asides."""
    text = regex.sub(r"(?<=\d) (?=\d{3}(?!\d))", NBSP, text.removeprefix("+").removesuffix("%").strip())
    text = ": " + regex.sub(r"^- +", "-", text)
    found = find_numbers(text, locale, "")
    if len(found) != 1:
        return None
    affixes = _affixes()
    before, after = text[2 : found[0].start], text[found[0].end :].removeprefix(".")
    is_alone = affixes.before.fullmatch(before) and affixes.after.fullmatch(after)
    has_brackets = "(" in before or ")" in after  # as round a small whole number, where a text has an aside
    return found[0] if is_alone and not has_brackets else None


def _scan(text: str, start: int = 0, end: int | None = None) -> Iterator[_Digits]:
    for run in _RUN.finditer(text, start, end):
        if run["scanned"]:
            is_sure = ". " not in run[0]  # a sentence may end there
            value = Decimal(run[0].replace(" ", "").replace("€", "."))
            yield _Digits(run.start(), run.end(), value, "," if "€" in run[0] else ".", ambiguous=not is_sure)
        elif digits := _parse(run[0], run.start()):
            yield digits
        elif len(run[0]) <= _LONGEST:  # a list such as 1,2,3. A version or a date with dots holds no number.
            items = (_parse(item[0], run.start() + item.start()) for item in regex.finditer("[^,]+", run[0]))
            yield from filter(None, items)


def _parse(run: str, start: int) -> _Digits | None:
    two_ways = bool(_TWO_WAYS.fullmatch(run))
    parts = len(run) <= _LONGEST and ((not two_ways and _GROUPED.fullmatch(run)) or _PLAIN.fullmatch(run))
    if not parts:
        return None
    value = Decimal(f"{''.join(filter(str.isdigit, parts['whole']))}.{parts['fraction'] or ''}")
    mark = parts["mark"] or _OTHER.get(parts["group"], "")
    return _Digits(start, start + len(run), value, mark, parts["group"], two_ways)


def _shown_mark(numbers: list[_Digits]) -> str | None:
    """The decimal mark of nearly all that look like amounts. A section's number, such as 3.1, says nothing."""
    marks = Counter(
        n.mark for n in numbers if n.mark and not n.two_ways and (n.group or n.value.as_tuple().exponent == -2)
    )
    return next((mark for mark in _OTHER if marks[mark] > 3 * marks[_OTHER[mark]]), None)


@cache
def _affixes() -> _Affixes:
    sign = rf"[A-Z]{{0,3}}\p{{Sc}}(?:{NBSP}?[A-Z]{{2}}\b)?|[円元원]"
    currency = rf"(?<currency>{sign}|(?<!\p{{Latin}})(?:\L<codes>|{_SIGNS})(?!\p{{Latin}})\.?)"
    prefix = rf"(?<!\p{{L}})(?<scale>(?i:{'|'.join(PREFIX_POWERS)}))(?=[€£$]|(?:\L<codes>|kr)(?!\p{{L}}))"
    minus = rf"(?<minus>(?<![\p{{Latin}}\p{{Cyrillic}}\p{{Greek}}\d%/)\p{{Sc}}-])-|[▲△]){BIDI}*"
    before = (
        rf"(?r)(?:(?<open>\() ?)?{BIDI}*(?:{minus})?"
        rf"(?:(?:{prefix}(?<currency>[€£]|[A-Z]{{3}}|kr)|{currency}){_GAP}(?:(?<open>\()|(?<minus>-){BIDI}*)?)?"
    )
    after = (
        rf"(?<dash>[.,]--?(?!\d))?(?:(?<minus>-)(?![\w\p{{Sc}}-]))?"
        rf"(?:(?:(?:(?<=\p{{L}})\.)?{_GAP}{currency}|(?<=\p{{L}})(?<currency>[A-Z]{{3}}|kr)\b)"
        rf"(?!\d)(?:(?<minus>-)(?![\w-]))?)?(?:{BIDI}* ?(?<close>\)))?"
    )
    signs = currency_signs()
    codes = list_currencies() | signs | {spelt for sign in signs if len(sign) > 2 for spelt in _spellings(sign)}
    return _Affixes(*(regex.compile(pattern, codes=codes) for pattern in (before, after, rf"{_GAP}{prefix}")))


def _spellings(sign: str) -> list[str]:
    """Ksh is also written KSh, KSH and Kshs."""
    return [sign.upper(), sign.capitalize(), sign[:2].upper() + sign[2:], f"{sign}s"] if sign[0].isupper() else []


class _Reader:
    def __init__(self, text: str, locale: Conventions | None, description: str) -> None:
        self._text, self._locale, self._description = text, locale, description
        self._found = list(_scan(text))
        self._groups = {number.group for number in self._found} | {locale.group if locale else ""}
        # "Revenue in millions" wants 1.5 from "1.5 million".
        units = regex.findall(r"\bin (\w{3,})", description)
        self._unit = max((ENGLISH_POWERS.get(word, 0) for word in units), default=0)

    @cached_property
    def _mark(self) -> str | None:
        """The decimal mark, where something settles it."""
        if self._locale:
            return self._locale.decimal
        said = regex.search(
            r"(?i)decimal (comma|point)|(comma|point|dot) (?:as|for) (?:the |a )?decimal", self._description
        )
        named = named_in(self._description)
        return (
            _shown_mark(self._found)
            or (said and ("," if "comma" in said[0].lower() else "."))
            or (named and named.decimal)
            or _shown_mark(list(_scan(self._description)))
        )

    @cached_property
    def _language(self) -> Conventions | None:
        return of_language(self._text)

    def numbers(self) -> Iterator[Printed]:
        read_to = 0
        for number, following in zip(self._found, [*self._found[1:], None], strict=False):
            if number.start < read_to:  # part of a compound, or an exponent
                continue
            if self._text[number.end : number.end + 1] in _MYRIADS and (compound := self._compound(number)):
                readings = [compound]
            else:
                readings = self._spaced(number, following) if number.group == " " else [number]
            for reading in readings:
                printed = self._signed(reading, following)
                read_to = printed.end
                yield printed

    def _compound(self, number: _Digits) -> _Digits | None:
        """As in 1億2千万 and 3万5000."""
        total, section, end = Decimal(0), Decimal(0), number.start
        while end - number.start < _LONGEST and (part := _MYRIAD.match(self._text, end)):
            value, end = Decimal(part["digits"].replace(",", "")), part.end()
            for power in map(_MYRIADS.__getitem__, part["units"]):
                if power < 4:
                    value *= 10**power
                else:
                    total, section, value = total + (section + value) * 10**power, Decimal(0), Decimal(0)
            section += value
            if not part["units"]:
                break
        return _Digits(number.start, end, total + section) if end > number.end else None

    def _spaced(self, number: _Digits, following: _Digits | None) -> list[_Digits]:
        """A plain space may part two cells of a row, as in "2 150.00". Where both readings stand, both are given."""
        space = self._text.index(" ", number.start)
        if self._text[space + 1] == "0" or self._before(number)["currency"]:
            return [number]
        count, rest = [*_scan(self._text, number.start, space)], [*_scan(self._text, space, number.end)]
        is_row = following and not regex.search(r"\n|\p{L}{4}", self._text[number.end : following.start])
        if is_row and following and count[0].value * rest[0].value == following.value:
            return [*count, *rest]
        if number.mark == "." and "," in self._groups:
            return [*count, *rest]
        if number.mark != "." and not is_row:
            return [number]
        parts_unsure = number.mark != "." or not is_row
        parts = [replace(part, ambiguous=parts_unsure) for part in (*count, *rest)]
        return [parts[0], replace(number, ambiguous=number.mark == "."), *parts[1:]]

    def _before(self, number: _Digits) -> Any:
        return _affixes().before.match(self._text, max(number.start - _REACH, 0), number.start)

    def _factor(self, number: _Digits, before: Any) -> _Factor:
        text, affixes = self._text, _affixes()
        if before["scale"]:
            return _Factor(number.end, PREFIX_POWERS[before["scale"].lower()], is_word=True)
        if prefix := affixes.scaled_currency.match(text, number.end):
            return _Factor(prefix.end(), PREFIX_POWERS[prefix["scale"].lower()], is_word=True)
        found = _SCALE.match(text, number.end)
        if found is None:
            return _Factor(number.end)
        if found["exponent"]:
            return _Factor(found.end(), int(found["exponent"]))
        if found["part"]:
            return _Factor(found.end(), fraction=Decimal(" ¼½¾".index(found["part"])) / 4)
        currency = before["currency"] or affixes.after.match(text, found.end())["currency"]
        if found["cents"]:  # or a footnote's number
            cents = Decimal(unicodedata.normalize("NFKC", found["cents"])).scaleb(-2)
            is_price = currency and number.value == number.value.to_integral_value()
            return _Factor(found.end(), fraction=cents, ambiguous=True) if is_price else _Factor(number.end)
        if affixes.after.match(text, number.end)["currency"]:
            return _Factor(number.end)
        power, ambiguous = self._scale(number, found, currency, follows_currency=bool(before["currency"]))
        if power is None:
            return _Factor(number.end, ambiguous=ambiguous)
        if (second := _SCALE.match(text, found.end())) and len(second["word"] or "") > 2:  # 4 mil millones
            larger = self._scale(number, second, currency, follows_currency=True)
            if larger.power and larger.power > power:
                return _Factor(second.end(), power + larger.power, is_word=True, ambiguous=larger.ambiguous)
        return _Factor(found.end(), power, is_word=True, ambiguous=ambiguous)

    def _scale(self, number: _Digits, found: Any, currency: str | None, *, follows_currency: bool) -> Scale:
        word, language = found["word"], self._locale or self._language
        if found[0] == "k":
            return Scale(3)
        if word in ("grand", "dozen"):  # no power of ten gives a dozen, and "2 grand pianos" are two
            is_money = word == "grand" and (currency or not _WORD_FOLLOWS.match(self._text, found.end()))
            return Scale(3) if is_money else Scale(None, ambiguous=True)
        has_comma = number.mark == "," and not number.two_ways
        scale = scale_named(word, language.language if language else None, currency, has_decimal_comma=has_comma)
        has_cents = number.value.as_tuple().exponent == -2
        if scale.power is not None:  # a letter that stands apart from a price may be its class of tax
            return Scale(scale.power, scale.ambiguous or bool(has_cents and found["gap"] and len(word) == 1))
        # An unknown word may be a scale where one would stand: fixed to an amount, or before its currency.
        stands_as_scale = not found["gap"] if follows_currency else word.islower() and len(word) > 2
        is_alphabetic = not regex.match(rf"[{UNSPACED}]", word)
        return Scale(None, scale.ambiguous or bool(currency and stands_as_scale and is_alphabetic and not has_cents))

    def _shared_factor(self, number: _Digits, following: _Digits | None) -> _Factor | None:
        """The 2 of "$2-3 million" is two million."""
        if following is None or not _RANGE.fullmatch(self._text, number.end, following.start):
            return None
        factor = self._factor(following, self._before(following))
        if not factor.is_word or factor.power is None:
            return None
        if number.value < following.value:
            return factor._replace(end=number.end)
        return _Factor(number.end, ambiguous=number.value < 1000)  # 900-1.2 million

    def _signed(self, number: _Digits, following: _Digits | None) -> Printed:
        before = self._before(number)
        factor = self._factor(number, before)
        if factor.power is None:
            factor = self._shared_factor(number, following) or factor
        power, end = factor.power, factor.end
        after = _affixes().after.match(self._text, end)
        start, value, ambiguous = number.start, number.value, number.ambiguous
        has_exponent = power is not None and not factor.is_word
        if number.two_ways and not has_exponent:
            is_decimal, ambiguous = self._is_decimal(number.mark, before["currency"], after["currency"], bool(power))
            value = value if is_decimal else value.scaleb(3)
        if factor.fraction:
            value = _EXACT.add(value, factor.fraction)
        if power is not None:
            value = Decimal(f"{value.scaleb(power - (self._unit if factor.is_word else 0), _EXACT):f}")
        ambiguous = ambiguous or factor.ambiguous
        end = max(end, after.end("dash"))
        is_money = bool(before["currency"] or after["currency"])
        is_negative = True
        if before["minus"]:
            start = before.start("minus")
        elif after["minus"] and (number.mark or is_money or not regex.match(r" ?\d", self._text, pos=after.end())):
            end = after.end("minus")
        elif number.mark and (dash := _LOOSE_DASH.match(self._text, max(start - _REACH, 0), before.start())):
            start, ambiguous = dash.start("minus"), True
        elif number.mark and (credit := _CREDIT.match(self._text, after.end())):
            end, ambiguous = credit.end(), True
        elif before["open"] and after["close"]:
            is_negative, unsure = self._in_brackets(number, before.start("open"), after.end(), is_money=is_money)
            start, end = (before.start("open"), after.end()) if is_negative else (start, end)
            ambiguous = ambiguous or unsure
        else:
            is_negative = False
            may_have_minus = number.mark and _MINUS_AND_WORD.match(self._text, max(start - _REACH, 0), start)
            ambiguous = ambiguous or bool(may_have_minus)
        return Printed(start, end, value.copy_negate() if is_negative and value else value, ambiguous)

    def _is_decimal(self, mark: str, before: str | None, after: str | None, is_scaled: bool) -> tuple[bool, bool]:
        """For the mark in 1.234 or 1,234; and whether that is a guess."""
        if self._mark:
            return mark == self._mark, False
        currency = (before or after or "").rstrip(".")
        places = 0 if currency in _WHOLE_CURRENCIES else get_currency_precision(currency)
        if places == 3 or is_scaled:
            return mark == (self._language.decimal if self._language else "."), True
        if currency:  # a third decimal is rare in money, but for prices such as $3.459 and 1,799 €
            is_usual = places == 0 or bool(before if mark == "," else after)
            is_usual = is_usual or bool(self._language and self._language.group == mark)
            return not is_usual and mark == "." and currency in "$£", not is_usual
        if self._language:
            return mark == self._language.decimal, mark != self._language.group
        return mark == ".", True

    def _in_brackets(self, number: _Digits, start: int, end: int, *, is_money: bool) -> tuple[bool, bool]:
        """Whether the brackets are an accountant's minus and not an aside; and whether that is a guess."""
        before, after = self._text[max(start - _REACH, 0) : start], self._text[end : end + _REACH]
        if _SPELT_OUT.match(before):  # ten thousand dollars ($10,000)
            return False, False
        is_in_prose = bool(regex.match(r"(?r)\p{Ll} ", before) and regex.match(r",? \p{Ll}", after))
        if is_money and is_in_prose:
            return False, True
        if is_money or number.mark or number.group:
            return True, False
        is_cell = bool(regex.match(r"(?r)[:|\t] *|  ", before))
        is_last = bool(regex.match(r"\.? *(?:[|\t\r\n]|$)|  ", after))
        could_be = is_last and number.value >= 10 and not 1900 <= number.value < 2100
        return could_be, could_be and not is_cell
