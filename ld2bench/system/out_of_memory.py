"""Recognize a failed allocation, whichever library reports it."""

import errno

# Torch raises a RuntimeError with these messages.
_MESSAGES = (
    "can't allocate memory",
    "Cannot allocate memory",
    "not enough memory",
    "std::bad_alloc",
    "CUDA out of memory",
    "CUDA error: out of memory",
    "_STATUS_ALLOC_FAILED",
)


def is_out_of_memory(error: BaseException) -> bool:
    return (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"  # torch's, without importing torch
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or any(message in str(error) for message in _MESSAGES)
    )
