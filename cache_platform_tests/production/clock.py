from cache_platform.sandbox.downloads import programs


def shifted_clock(folder, shift):
    """The variables that make a process, native libraries included, see the time of day shifted.

    The process can change `FAKETIME` as it goes. Files keep their true times.
    """
    # Under libfaketime, Python's own way of sleeping fails with EINVAL.
    (folder / "sitecustomize.py").write_text("import select, time\ntime.sleep = lambda s: select.select([], [], [], s)")
    return {
        "LD_PRELOAD": str(next(programs("libfaketime").parent.rglob("libfaketimeMT.so*"))),
        "PYTHONPATH": str(folder),
        "FAKETIME": shift,
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "NO_FAKE_STAT": "1",
        # Timed waits would spin, in Python and in the allocator of polars and deltalake.
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
        "_RJEM_MALLOC_CONF": "background_thread:false",
    }
