"""The main loop of the worker process. It answers calls one at a time, until its parent closes the pipe or dies."""

import faulthandler
import os
import pickle
import shutil
import sys
import threading
import time

#: The longest time limit in seconds, since the watchdog does not accept infinity.
_LONGEST = 10**7

#: Folders to remove should the parent die without doing so.
leftovers: set[str] = set()


def adopt(folder: str) -> None:
    leftovers.add(folder)


def _leave() -> None:
    for folder in list(leftovers):
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _watch(parent: int) -> None:
    """During a job the pipe is not read, so its end would go unnoticed."""
    while os.getppid() == parent:
        time.sleep(0.5)
    _leave()


def main() -> None:
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    # Whatever a library prints must not get into the replies.
    os.dup2(2, 1)
    threading.Thread(target=_watch, args=(os.getppid(),), daemon=True).start()
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    try:
        while True:
            function, arguments, seconds = pickle.load(requests)
            # This watchdog is a C thread, so it also ends a kernel that never returns.
            faulthandler.dump_traceback_later(min(seconds, _LONGEST), exit=True)
            try:
                reply = (True, function(*arguments))
            except Exception as error:
                reply = (False, str(error) or type(error).__name__)
            faulthandler.cancel_dump_traceback_later()
            pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()
    except (EOFError, OSError, pickle.UnpicklingError):
        _leave()
