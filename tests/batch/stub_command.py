"""The `fieldwise` command with a stub model whose answers depend on the text.

It logs each text that it reads. With a file `signal` of the form "COUNT NUMBER", the process that brings the log
to COUNT lines sends itself that signal.
"""

import os
import sys
import zlib
from pathlib import Path

TESTS = str(Path(__file__).parents[1])


def open_extractor(schema, *, threshold=None, **options):
    sys.path.insert(0, TESTS)
    import numpy as np
    from support.stub import stub_model

    from fieldwise import Extractor
    from fieldwise.schema.sources import read_schema

    model = stub_model(lambda runtime, written: np.random.default_rng(zlib.crc32(written)).normal(size=runtime.size))
    extractor = Extractor(read_schema(schema), model=model, threshold=threshold, embedder=None)
    predict_many = extractor.predict_many
    extractor.predict_many = lambda texts, **how: predict_many(logged(texts, options["folder"]), **how)
    return extractor


def logged(texts, folder):
    for text in texts:
        with (folder / "reads.log").open("a") as log:
            log.write(f"{os.getpid():09}\n")
            count = log.tell() // 10
        if (folder / "signal").exists():
            at, number = map(int, (folder / "signal").read_text().split())
            if count == at:
                os.kill(os.getpid(), number)
        yield text


if __name__ == "__main__":
    from functools import partial

    from fieldwise.cli import common, main

    common.open_extractor = partial(open_extractor, folder=Path.cwd())
    main.main()
