"""Numbers and amounts of money, with any of the usual separators and signs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Context, Decimal
from functools import cache, cached_property
from typing import Any

import regex
from babel.numbers import get_currency_precision, list_currencies

from fieldwise.values.locales import Conventions, named_in, of_language
from fieldwise.values.mention import BIDI, NBSP, Printed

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

_SIGNS = r"RM|Rs|Rp|R|S/|S?Fr|[Kk]r|zł|Kč|Ft|lei|TL|лв|щ\.д|руб|грн|[Ee]uros?|[Dd]ollars?|[Pp]ounds?|[Yy]en"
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
_SCALES = {
    3: "thousand tsd k",
    5: "lakh lakhs",
    6: "million millions millionen mio millón millones milione milioni milhão milhões miljoen млн mn m mm",
    7: "crore crores",
    9: "billion milliard milliards milliarde milliarden mrd miliardi miljard млрд bn b",
    12: "trillion",
}
_POWER_OF = {word: power for power, words in _SCALES.items() for word in words.split()}
_SCALE = regex.compile(rf"[eE](?<exponent>[+-]?\d\d?)\b|(?<part>[¼½¾])|[ {NBSP}]?(?<word>\p{{L}}{{1,10}})\b")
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


def find_numbers(text: str, locale: Conventions | None, description: str) -> list[Printed]:
    """`text` is folded."""
    return list(_Reader(text, locale, description).numbers())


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
def _affixes() -> tuple[Any, Any]:
    """What may stand before a number, matched backwards, and after it."""
    sign = rf"[A-Z]{{0,3}}\p{{Sc}}(?:{NBSP}?[A-Z]{{2}}\b)?|[円元원]"
    currency = rf"(?<currency>{sign}|(?<!\p{{Latin}})(?:\L<codes>|{_SIGNS})(?!\p{{Latin}})\.?)"
    minus = rf"(?<minus>(?<![\p{{Latin}}\p{{Cyrillic}}\p{{Greek}}\d%/)\p{{Sc}}-])-|[▲△]){BIDI}*"
    before = rf"(?r)(?:(?<open>\() ?)?{BIDI}*(?:{minus})?(?:{currency}{_GAP}(?:(?<open>\()|(?<minus>-){BIDI}*)?)?"
    after = (
        rf"(?<dash>[.,]--?(?!\d))?(?:(?<minus>-)(?![\w\p{{Sc}}-]))?"
        rf"(?:{_GAP}{currency}(?!\d)(?:(?<minus>-)(?![\w-]))?)?(?:{BIDI}* ?(?<close>\)))?"
    )
    codes = list_currencies()
    return regex.compile(before, codes=codes), regex.compile(after, codes=codes)


class _Reader:
    def __init__(self, text: str, locale: Conventions | None, description: str) -> None:
        self._text, self._locale, self._description = text, locale, description
        self._found = list(_scan(text))
        self._groups = {number.group for number in self._found} | {locale.group if locale else ""}
        # "Revenue in millions" wants 1.5 from "1.5 million".
        self._unit = max((_POWER_OF.get(word, 0) for word in regex.findall(r"\bin (\w{3,})", description)), default=0)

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
            for printed in map(self._signed, readings):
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
        return _affixes()[0].match(self._text, max(number.start - _REACH, 0), number.start)

    def _signed(self, number: _Digits) -> Printed:
        before = self._before(number)
        scale = _SCALE.match(self._text, number.end)
        power = _power(scale, is_money=bool(before["currency"]))
        end = number.end if power is None else scale.end()
        after = _affixes()[1].match(self._text, end)
        start, value, ambiguous = number.start, number.value, number.ambiguous
        if number.two_ways:
            is_decimal, ambiguous = self._is_decimal(number.mark, before["currency"], after["currency"], bool(power))
            value = value if is_decimal else value.scaleb(3)
        if power is not None:
            value = _EXACT.add(value, Decimal(" ¼½¾".index(scale["part"])) / 4) if scale["part"] else value
            value = Decimal(f"{value.scaleb(power - (self._unit if scale['word'] else 0), _EXACT):f}")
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


def _power(scale: Any, *, is_money: bool) -> int | None:
    """The power of ten in what follows a number. The m of "5m" is a million only in money."""
    if scale is None or scale["part"]:
        return scale and 0
    if scale["exponent"]:
        return int(scale["exponent"])
    word = scale["word"]
    is_plain = len(word) > 2 or is_money or scale[0] in ("k", "bn")
    return _POWER_OF.get(word.lower()) if is_plain else None
