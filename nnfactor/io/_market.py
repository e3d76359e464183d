"""Matrix Market files. SciPy ends a value, and its line, at the first character that it does not expect."""

import io
import re
from itertools import filterfalse, islice
from pathlib import Path

import numpy as np
import scipy.io

from nnfactor.data.names import Named
from nnfactor.io._common import open_bytes, unnamed

# The banner, any comments and the line of sizes.
_HEAD = re.compile(rb"%%MatrixMarket.*\n(?:[ \t\r]*(?:%.*)?\n)*+.*")
_NUMBER = re.compile(rb"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_DIGITS, _BLANKS = b"0123456789", b" \t\r\n"
# A line's marks come in this order, each once at most.
_PLACES = bytes.maketrans(b"\r\n \t.eE", bytes([0, 0, 1, 1, 2, 3, 3]))
_IN_CACHE = 2**17


def read_matrix_market(path: Path) -> Named:
    with open_bytes(path) as file:
        content = file.read()
    if not (head := _HEAD.match(content)):
        raise ValueError("its first line must start with %%MatrixMarket")
    if not content.endswith(b"\n"):  # SciPy crashes on anything but a number at the very end.
        content += b"\n"
    *_, entries, layout, field, _ = scipy.io.mminfo(io.BytesIO(head[0] + b"\n"))
    indices = 2 * (layout == "coordinate")
    width = indices + {"pattern": 0, "complex": 2}.get(field, 1)
    if _count_numbers(content, head.end()) != entries * width:
        _check_lines(content, head[0].count(b"\n") + 1, indices, width)
    # R writes 100000 as 1e+05, even in a file of integers.
    if "integer" in field and any(content.find(mark, head.end()) > 0 for mark in b".eEnN+"):
        content = re.sub(rb"(?i)(unsigned-)?integer", b"real", head[0], count=1) + content[head.end() :]
    return unnamed(scipy.io.mmread(io.BytesIO(content), spmatrix=False))


def _count_numbers(content: bytes, start: int) -> int | None:
    """How many follow the newline at `start`, or None if one looks odd. It is far quicker than a pattern."""
    count = 0
    while start < len(content) - 1:
        end = content.index(b"\n", min(start + _IN_CACHE, len(content) - 1))
        lines, start = content[start : end + 1], end
        text = np.frombuffer(lines, np.uint8)
        blank = (text == ord(" ")) | (text == ord("\n")) | (text == ord("\r")) | (text == ord("\t"))
        count += int(np.count_nonzero(blank[:-1] > blank[1:]))
        digit = text - np.uint8(ord("0")) < 10
        if not (digit | blank).all() and _looks_odd(text, blank, lines.translate(None, _DIGITS)):
            return None
    return count


def _looks_odd(text: np.ndarray, blank: np.ndarray, marks: bytes) -> bool:
    """`marks` is the text without its digits."""
    if (others := marks.translate(None, _BLANKS + b".eE+-")) and others.lower().replace(b"nan", b""):
        return True
    power, sign = (text | 32) == ord("e"), (text == ord("+")) | (text == ord("-"))
    places = np.frombuffer(marks.translate(_PLACES, b"+-nNaA"), np.uint8)
    stray_signs, unfinished = sign[1:] > (blank | power)[:-1], (sign | power)[:-1] & blank[1:]
    out_of_order = (places[:-1] > 1) & (places[1:] > 0) & (places[1:] <= places[:-1])
    return bool(stray_signs.any() or unfinished.any() or out_of_order.any())


def _check_lines(content: bytes, skip: int, indices: int, width: int) -> None:
    for number, line in enumerate(islice(io.BytesIO(content), skip, None), skip + 1):
        fields = line.split()
        for value in filterfalse(_NUMBER.fullmatch, fields):
            raise ValueError(
                f"line {number} holds {value[:40].decode(errors='replace')!r}, not a number; Matrix Market "
                "takes a point as the decimal mark, e for an exponent and spaces between numbers"
            )
        if fields and (len(fields) != width or not all(map(bytes.isdigit, fields[:indices]))):
            raise ValueError(
                f"line {number} holds {line.strip()[:80].decode()!r}, but the first line promises {indices} "
                f"whole-number indices and {width - indices} value(s), with no spaces inside a number"
            )
