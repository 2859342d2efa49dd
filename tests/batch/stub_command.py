"""The `fieldwise` command with a stub model whose answers depend on the text.

It logs each text that it reads. With a file `signal` of the form "COUNT NUMBER", the process that brings the log
to COUNT lines sends itself that signal.
"""

import os
import sys
import zlib
from pathlib import Path

TESTS = str(Path(__file__).parents[1])


def open_pipeline(schema, *, threshold, folder, **options):
    sys.path.insert(0, TESTS)
    import numpy as np
    from support.stub import stub_model

    from fieldwise import Extractor
    from fieldwise.schema.sources.reading import read_schema

    model = stub_model(lambda runtime, written: np.random.default_rng(zlib.crc32(written)).normal(size=runtime.size))
    pipeline = Extractor(read_schema(schema), model=model, threshold=threshold, embedder=None)._pipeline
    predict_many = pipeline.predict_many
    pipeline.predict_many = lambda texts: predict_many(logged(texts, folder))
    return pipeline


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
    import signal
    from functools import partial

    from fieldwise.cli import main
    from fieldwise.cli.flags import Flags

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it ignored
    # A partial travels to Ray's actors by value, where a patched method would not.
    Flags.open_pipeline = property(lambda flags: partial(open_pipeline, threshold=flags.threshold, folder=Path.cwd()))
    main.main()
