"""Writers of small docx, email and Outlook files."""

import io
import struct
import warnings
from email.message import EmailMessage

import docx
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from fieldwise.documents.read import document_from_bytes

_SECTOR, _END, _FREE = 512, 0xFFFFFFFE, 0xFFFFFFFF


def read(content, name):
    with warnings.catch_warnings(action="ignore"):
        return document_from_bytes(content.encode() if isinstance(content, str) else content, name)


def word(*blocks, build=lambda document: None):
    """Each block is the XML of a table, or of what a paragraph holds."""
    document, buffer = docx.Document(), io.BytesIO()
    for inner in blocks:
        block = inner if inner.startswith(("<w:tbl>", "<w:altChunk")) else f"<w:p>{inner}</w:p>"
        document.element.body[-1].addprevious(parse_xml(f"<w:body {nsdecls('w', 'm', 'r', 'c')}>{block}</w:body>")[0])
    build(document)
    document.save(buffer)
    return buffer.getvalue()


def run(text, settings=""):
    return f'<w:r><w:rPr>{settings}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def mail(body, **options):
    message = EmailMessage()
    message["Subject"] = "Order"
    message.set_content(body, **options)
    return message


def picture():
    from PIL import Image, ImageDraw

    image = Image.new("L", (700, 200), 255)
    ImageDraw.Draw(image).text((30, 60), "Total 482.10", font_size=60)
    image.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def outlook(properties, recipients=(), attachments=()):
    """Properties are by their ids. An attachment's 0x3701 may be the properties of a message."""
    return _compound_file(_storage(properties, 32, recipients, attachments))


def _storage(properties, header, recipients=(), attachments=()):
    entries, table = {}, bytes(header)
    for tag, value in properties.items():
        kind = {str: 0x1F, bytes: 0x102, int: 3, float: 0x40, dict: 0xD}[type(value)]
        fixed = value if kind == 3 else int(value + 11_644_473_600) * 10**7 if kind == 0x40 else 0
        table += struct.pack("<HHIQ", kind, tag, 6, fixed)
        if kind not in (3, 0x40):
            content = _storage(value, 24) if kind == 0xD else value.encode("utf-16-le") if kind == 0x1F else value
            entries[f"__substg1.0_{tag:04X}{kind:04X}"] = content
    for prefix, members in (("recip", recipients), ("attach", attachments)):
        entries |= {f"__{prefix}_version1.0_#{i:08X}": _storage(member, 8) for i, member in enumerate(members)}
    return entries | {"__properties_version1.0": table}


def _compound_file(root):
    """MS-CFB with one sector of allocation table, so at most 64 kB."""
    sectors, small = ([], bytearray()), ([], bytearray())
    entries = []

    def allocate(area, size, content):
        table, data = area
        first, count = len(table), -(-len(content) // size)
        table += [*range(first + 1, first + count), _END] if count else []
        data += bytes(content).ljust(count * size, b"\0")
        return first if count else _END

    def add(name, content, sibling):
        index, child, start, size = len(entries), _FREE, 0, 0
        entries.append(None)
        if isinstance(content, dict):
            for inner in sorted(content, key=lambda key: (len(key), key.upper()), reverse=True):
                child = add(inner, content[inner], child)
        else:
            size = len(content)
            start = allocate(small, 64, content) if size < 4096 else allocate(sectors, _SECTOR, content)
        if not index:
            start, size = allocate(sectors, _SECTOR, small[1]), len(small[1])
        kind = 2 if not isinstance(content, dict) else 1 if index else 5
        fields = name.encode("utf-16-le"), 2 * len(name) + 2, kind, 1, _FREE, sibling, child, start, size
        entries[index] = struct.pack("<64sHBBIII36xIQ", *fields)
        return index

    def packed(numbers, multiple):
        return b"".join(n.to_bytes(4, "little") for n in numbers + [_FREE] * (-len(numbers) % multiple))

    add("Root Entry", root, _FREE)
    directory, small_table = allocate(sectors, _SECTOR, b"".join(entries)), packed(small[0], 128)
    small_start, table = allocate(sectors, _SECTOR, small_table), sectors[0]
    layout = 1, directory, 0, 4096, small_start, len(small_table) // _SECTOR, _END, 0
    header = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack("<16x5H10x8I", 62, 3, 0xFFFE, 9, 6, *layout)
    return header + packed([len(table)], 109) + bytes(sectors[1]) + packed([*table, 0xFFFFFFFD], 128)
