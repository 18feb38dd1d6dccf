from cache_platform.sandbox.downloads import programs


def shifted_clock(folder, shift):
    """The variables that make a process, native libraries included, see the time of day shifted."""
    # Under libfaketime, Python's own way of sleeping fails with EINVAL.
    (folder / "sitecustomize.py").write_text("import select, time\ntime.sleep = lambda s: select.select([], [], [], s)")
    return {
        "LD_PRELOAD": str(next(programs("libfaketime").parent.rglob("libfaketimeMT.so*"))),
        "PYTHONPATH": str(folder),
        "FAKETIME": shift,
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }
