"""One text through an extractor's reader, with no windows, heads or `decide`."""

from dataclasses import replace

from fieldwise.read.reader import Request


def read(extractor, text, fields=None, **readout):
    pipeline = extractor._pipeline
    (found,) = pipeline.reader().read([Request(text, replace(pipeline.readout, **readout), fields=fields)])
    return found
