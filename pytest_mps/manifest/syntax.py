"""One manifest line: from text to a value and back. Errors here do not know their file or line."""

import json
import re
from functools import lru_cache

from pytest_mps.manifest.entries import INSTRUCTIONS, OUTCOMES, PHASES, Entry, in_outcome_order
from pytest_mps.model.device_names import DEVICE_TYPES, DTYPES, canonical_dtype
from pytest_mps.model.environment import (
    CONDITION_KEYS,
    VERSION_PARTS,
    Condition,
    Environment,
    in_key_order,
    release,
    version_numbers,
)
from pytest_mps.model.errors import InputError, choices_hint

_VALUES = {
    "device": DEVICE_TYPES,
    "dtype": DTYPES,
    "gpu": ("physical", "virtual", "emulated"),
    "fallback": ("on", "off", "error"),
}
_SHAPE = "An entry is: target  outcomes  [in phase]  [if conditions]  [# note]."
_PLAIN_TARGET = re.compile(r'[^\s"#@][^\s#]*')
_BRACKETS_END = re.compile(r"\]\*?(?=\s)")
_IF = re.compile(r"\sif(?:\s|$)", re.IGNORECASE)
_IN = re.compile(r"\sin(?:\s|$)", re.IGNORECASE)
_CONDITION = re.compile(r"(\w+)(=|<|>=)([^<>=]+)")
_JSON = json.JSONDecoder(strict=False)


def parse_entry(line: str, comments: tuple[str, ...] = ()) -> Entry:
    target, prefix, rest = _split_target(line)
    rule, _, note = rest.partition("#")
    outcomes, phase, conditions = _parse_rule(rule)
    entry = Entry(target, outcomes, conditions, note.strip(), prefix, comments, phase)
    if prefix and entry.automatic:
        raise InputError("an entry with an 'auto:' note matches one exact id. Remove the '*' or the 'auto:'.")
    return entry


def _split_target(line: str) -> tuple[str, bool, str]:
    if line[0] == '"':
        try:
            target, end = _JSON.raw_decode(line)
        except ValueError:
            raise InputError("the quoted id is not a JSON string. Close it, and double each backslash.") from None
        if not target:
            raise InputError(f"the id is empty. {_SHAPE}")
    else:
        target = line.split(None, 1)[0]
        # People paste ids such as test_x[a b] without quotes.
        if "[" in target and not target.endswith(("]", "*")) and (closing := _BRACKETS_END.search(line)):
            target = line[: max(closing.end(), len(target))]
        end = len(target)
    # An id that really ends in a star is written with the star escaped.
    prefix = line[:end].endswith(("*", '*"') if line[0] == '"' else "*")
    return target[:-1] if prefix else target, prefix, line[end:]


@lru_cache(maxsize=1024)
def _parse_rule(rule: str) -> tuple[tuple[str, ...], str, tuple[Condition, ...]]:
    listed, *conditions = _IF.split(rule, maxsplit=1)
    listed, *phase = _IN.split(listed, maxsplit=1)
    if not listed.strip():
        raise InputError(f"the entry has no outcome. Add one, such as 'crash'. {_SHAPE}")
    outcomes = in_outcome_order(_parse_outcome(word.strip()) for word in listed.split("|"))
    if len(outcomes) > 1 and outcomes[-1] in INSTRUCTIONS:
        raise InputError(f"{outcomes[-1]!r} cannot be joined with '|'. Give it a line of its own.")
    return (
        outcomes,
        _parse_phase(phase[0], outcomes) if phase else "",
        parse_conditions(conditions[0]) if conditions else (),
    )


def _parse_phase(text: str, outcomes: tuple[str, ...]) -> str:
    word, phases = text.strip().lower(), ("setup", "call", "teardown")
    if word not in phases:
        raise InputError(f"unknown phase {word[:80]!r}. {choices_hint(word, phases)}")
    if outcomes[0] in INSTRUCTIONS:
        raise InputError(f"{outcomes[0]!r} has no phase. Remove 'in {word}'.")
    return word if word in PHASES else ""


def _parse_outcome(word: str) -> str:
    name, colon, exception = (part.strip() for part in word.partition(":"))
    if name.lower() not in OUTCOMES + INSTRUCTIONS:
        hint = choices_hint(name, OUTCOMES + INSTRUCTIONS)
        if len(word.split()) > 1:
            hint = f"Put an id with spaces in double quotes, and a note after '#'. {_SHAPE}"
        raise InputError(f"unknown outcome {word[:80]!r}. {hint}")
    if not colon:
        return name.lower()
    if name.lower() != "fail" or not all(part.isidentifier() for part in exception.split(".")):
        raise InputError(f"cannot read {word[:80]!r}. Only 'fail' takes an exception type, as in fail:TypeError.")
    return f"fail:{exception}"


def parse_conditions(text: str) -> tuple[Condition, ...]:
    words = re.sub(r" ?([<>=]+) ?", r"\1", " ".join(text.lower().replace(",", " ").split())).split()
    if not words:
        raise InputError("a condition is missing. Write key=value, as in device=mps.")
    conditions = in_key_order(_parse_condition(word) for word in words if word != "and")
    equalities = [condition.key for condition in conditions if condition.operator == "="]
    if len(set(equalities)) < len(equalities):
        raise InputError("one key has two values, which no run can meet. Write a line for each value.")
    return conditions


def _parse_condition(word: str) -> Condition:
    match = _CONDITION.fullmatch(word)
    if not match:
        raise InputError(f"cannot read the condition {word[:80]!r}. Write key=value; versions also take < and >=.")
    key, operator, value = match.groups()
    if key not in CONDITION_KEYS:
        raise InputError(f"unknown key {key[:80]!r}. {choices_hint(key, CONDITION_KEYS)}")
    if key in VERSION_PARTS:
        return Condition(key, operator, _parse_version(key, operator, value))
    if operator != "=":
        raise InputError(f"only torch and macos take {operator!r}. Write {key}=VALUE.")
    if key == "dtype":
        value = canonical_dtype(value) or value
    elif key == "device":
        value = value.removesuffix(":0")
    if value not in _VALUES[key]:
        raise InputError(f"unknown {key} {value[:80]!r}. {choices_hint(value, _VALUES[key])}")
    return Condition(key, operator, value)


def _parse_version(key: str, operator: str, value: str) -> str:
    if not (match := re.fullmatch(r"([0-9]{1,4}(?:\.[0-9]{1,4}){0,2})(?:[.+][a-z][\w.+]*)?", value)):
        raise InputError(f"{value[:80]!r} is not a {key} version. Write a release, as in torch=2.13 or macos=15.")
    value = match[1]  # Format 1 allows any suffix, also one that is no part of a Python version.
    if operator != "=" and any(version_numbers(value)[VERSION_PARTS[key] :]):
        *larger, last = version_numbers(value)[: VERSION_PARTS[key]]
        # Keep the whole release among those for which the entry holds.
        bound = ".".join(map(str, (*larger, last + (operator == "<"))))
        raise InputError(
            f"{key} is compared by release only. Write {key}{operator}{bound}, which takes in {release(key, value)}."
        )
    return release(key, value)


def parse_environment(text: str) -> Environment:
    conditions = parse_conditions(text)
    for condition in conditions:
        if condition.operator != "=" or condition.key not in Environment._fields:
            raise InputError(f"@env cannot hold {condition}. It takes KEY=VALUE over {', '.join(Environment._fields)}.")
    values = {condition.key: condition.value for condition in conditions}
    if "device" not in values:
        raise InputError("@env names no device. Add one, as in device=mps.")
    return Environment(**values)


def format_target(entry: Entry) -> str:
    target, star = entry.target, "*" if entry.prefix else ""
    literal_star = target.endswith("*") and not entry.prefix
    open_bracket = "[" in target and not target.endswith("]") and not entry.prefix
    looks_like_conflict = target.startswith(("<<<<<<<", "=======", ">>>>>>>", "|||||||"))
    plain = _PLAIN_TARGET.fullmatch(target + star) and target.isprintable()
    if plain and not (literal_star or open_bracket or looks_like_conflict):
        return target + star
    quoted = json.dumps(target + star, ensure_ascii=not target.isprintable())
    return quoted[:-2] + '\\u002a"' if literal_star else quoted


def format_entry(entry: Entry) -> str:
    parts = [format_target(entry), "|".join(entry.outcomes)]
    if entry.phase:
        parts.append(f"in {entry.phase}")
    if entry.conditions:
        parts.append("if " + " ".join(map(str, entry.conditions)))
    if entry.note:
        parts.append(f"# {entry.note}")
    return "  ".join(parts)
