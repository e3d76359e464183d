"""Labels and plugins' parameters as JSON. What JSON lacks is an object {"type", "value", "text"}."""

import datetime
import decimal
import zoneinfo
from collections.abc import Callable
from typing import Any

import numpy as np

from nnfactor._extras import require
from nnfactor.data.names import is_instance


def encode(value: Any) -> Any:
    """Raises TypeError for a value of any other type than those that `decode` builds."""
    if isinstance(value, np.number | np.bool_) and not isinstance(value, np.timedelta64):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple):
        return [encode(each) for each in value]
    kind, content = _describe(value)
    return {"type": kind, "value": content, "text": str(value)}


def encode_label(label: Any) -> Any:
    """A label of an unusual type is kept as its text, by which labels are matched anyway."""
    if isinstance(label, tuple):
        return [encode_label(each) for each in label]
    try:
        return encode(label)
    except TypeError:
        return str(label)


def _describe(value: Any) -> tuple[str, Any]:
    if is_instance(value, "pandas", "Period"):
        return "period", [value.ordinal, value.freqstr]
    if is_instance(value, "pandas", "Interval"):
        return "interval", [encode(value.left), encode(value.right), value.closed]
    if isinstance(value, datetime.datetime) and value == value:  # pandas' NaT is a datetime too
        return "datetime", [value.isoformat(), getattr(value.tzinfo, "key", None)]
    if isinstance(value, datetime.date | datetime.time) and value == value:
        return "date" if isinstance(value, datetime.date) else "time", [value.isoformat()]
    if isinstance(value, datetime.timedelta):
        return "timedelta", [value.days, value.seconds, value.microseconds]
    if isinstance(value, np.datetime64):
        return "datetime64", [str(value)]
    if isinstance(value, decimal.Decimal):
        return "decimal", [str(value)]
    if isinstance(value, bytes):
        return "bytes", [value.hex()]
    raise TypeError(f"{type(value).__name__} cannot be saved")


def decode(saved: Any) -> Any:
    if isinstance(saved, list):
        return tuple(decode(each) for each in saved)
    if not isinstance(saved, dict):
        return saved
    try:
        return _BUILDERS[saved["type"]](*saved["value"])
    except (ImportError, zoneinfo.ZoneInfoNotFoundError):  # This machine lacks pandas, or the time zone.
        return saved["text"]


def _datetime(text: str, zone: str | None) -> datetime.datetime:
    moment = datetime.datetime.fromisoformat(text)
    return moment if zone is None else moment.astimezone(zoneinfo.ZoneInfo(zone))


def _interval(left: Any, right: Any, closed: str) -> Any:
    return require("pandas", "io").Interval(decode(left), decode(right), closed)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "period": lambda ordinal, freq: require("pandas", "io").Period(ordinal=ordinal, freq=freq),
    "interval": _interval,
    "datetime": _datetime,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timedelta": datetime.timedelta,
    "datetime64": np.datetime64,
    "decimal": decimal.Decimal,
    "bytes": bytes.fromhex,
}
