"""The HTML that Outlook keeps inside a message's RTF, as MS-OXRTFEX describes."""

import re

from fieldwise.documents.charsets import declared_text

_TOKEN = re.compile(
    rb"\\'([0-9a-f]{2})|\\([a-z]+)(-?\d{1,9})? ?|\\(.)|([{}])|([^\\{}\r\n]+)", re.IGNORECASE | re.DOTALL
)
_SIGNS = {
    **{b"par": "\n", b"line": "\n", b"tab": "\t", b"emdash": "—", b"endash": "–", b"bullet": "•"},
    **{b"lquote": "‘", b"rquote": "’", b"ldblquote": "“", b"rdblquote": "”"},
    **{b"{": "{", b"}": "}", b"\\": "\\", b"~": "\xa0", b"_": "-"},
}
_UNSEEN = (b"*", b"fonttbl", b"colortbl", b"stylesheet", b"pict", b"info")
_CODE_PAGES = {
    128: 932,
    129: 949,
    134: 936,
    136: 950,
    161: 1253,
    162: 1254,
    163: 1258,
    177: 1255,
    178: 1256,
    186: 1257,
    204: 1251,
    222: 874,
    238: 1250,
}


def encapsulated_html(rtf: bytes, name: str) -> str | None:
    """None for RTF that was not made from HTML."""
    if b"\\fromhtml1" not in rtf[:200]:
        return None
    declared = re.search(rb"\\ansicpg(\d{1,5})", rtf[:200])
    usual = int(declared[1]) if declared else 1252
    fonts = {
        int(font): _CODE_PAGES.get(int(charset), usual)
        for font, charset in re.findall(rb"\\f(\d{1,9})(?:\\f[a-z]+)?\\fcharset(\d{1,3})", rtf)
    }
    parts: list[str] = []
    pending = bytearray()  # a character may take two bytes, each with its own escape
    # Of the group that is open: an unseen destination, text only for RTF's readers, the code page, and how many
    # bytes after a Unicode character stand in for it.
    is_unseen, is_rtf_only, page, stand_ins = False, False, usual, 1
    groups, skipped = [], 0
    for code, word, argument, sign, brace, text in (found.groups() for found in _TOKEN.finditer(rtf + b"}")):
        is_shown, word = not (is_unseen or is_rtf_only), word or sign
        if code or text:
            content = bytes.fromhex(code.decode()) if code else text
            pending += content[skipped:] if is_shown else b""
            skipped = max(skipped - len(content), 0)
            continue
        if pending:
            parts.append(declared_text(bytes(pending), f"cp{page}", name, None))
            pending.clear()
        skipped = 0
        if brace == b"{":
            groups.append((is_unseen, is_rtf_only, page, stand_ins))
        elif brace and groups:
            is_unseen, is_rtf_only, page, stand_ins = groups.pop()
        elif word == b"htmltag":
            is_unseen, is_rtf_only, page = False, False, usual
        elif word == b"htmlrtf":
            is_rtf_only = argument != b"0"
        elif word in _UNSEEN:
            is_unseen = True
        elif word == b"f" and argument:
            page = fonts.get(int(argument), usual)
        elif word == b"uc" and argument:
            stand_ins = max(int(argument), 0)
        elif word == b"u" and argument:
            parts.append(chr(int(argument) % 0x10000) if is_shown else "")
            skipped = stand_ins
        elif is_shown:
            parts.append(_SIGNS.get(word, ""))
    return "".join(parts).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
