"""The main loop of the worker process. It answers calls one at a time, until its parent closes the pipe or dies."""

import faulthandler
import io
import os
import pickle
import shutil
import struct
import sys
import threading
import time
from typing import Any

#: Goes before each call: its bytes and its time limit. So a call that cannot be unpickled does not derail the next.
HEADER = struct.Struct("<Qd")
#: Fixed, since the two ends may be different versions of Python.
PROTOCOL = 5
#: Goes before the first reply. A wrapper script or a site's start-up file may have printed something earlier.
GREETING = b"workbench worker ready\n"
#: The longest time limit in seconds, since the watchdog does not accept infinity.
_LONGEST = 10**7

#: Folders to remove should the parent die without doing so.
leftovers: set[str] = set()


def adopt(folder: str) -> None:
    leftovers.add(folder)


class _Unpickler(pickle.Unpickler):
    """Also reads numpy 2's arrays with numpy 1, which older releases of onnxruntime need."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("numpy._core.") and sys.modules["numpy"].__version__.startswith("1."):
            module = module.replace("._core.", ".core.")
        return super().find_class(module, name)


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
    replies.write(GREETING)
    replies.flush()
    threading.Thread(target=_watch, args=(os.getppid(),), daemon=True).start()
    import numpy  # noqa: F401
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    try:
        while True:
            size, seconds = HEADER.unpack(requests.read(HEADER.size))
            request = io.BytesIO(requests.read(size))
            # This watchdog is a C thread, so it also ends a kernel that never returns.
            faulthandler.dump_traceback_later(min(seconds, _LONGEST), exit=True)
            try:
                with request:
                    function, arguments = _Unpickler(request).load()
                reply = (True, function(*arguments))
            except Exception as error:
                reply = (False, str(error) or type(error).__name__)
            faulthandler.cancel_dump_traceback_later()
            pickle.dump(reply, replies, PROTOCOL)
            replies.flush()
    except (OSError, struct.error):
        _leave()
