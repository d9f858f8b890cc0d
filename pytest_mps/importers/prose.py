"""What a heading or a sentence says about the tests that it names."""

import re

# What `meaning_of` gives besides an outcome.
FIXED, UNCLEAR = "fixed", "unclear"
_NOT = r"(?:\bnot|n['’]t|\bno longer|\bnever|\bcannot|\bstopped|\bfails? to)(?: \w+)?"  # noqa: RUF001
_PASS = r"(?:pass(?:es|ed|ing)?|work(?:s|ed|ing)?)\b"
_WRONG = r"(?:crash|abort|segfault|hang|fail|time[sd]? ?out)\w*"
_OTHER_DEVICE = r"(?:only )?(?:fine )?(?:on|with|under) (?:the )?(?:cpu|cuda|linux|windows|nvidia)"
# Applied in this order, so that the words that are left mean what they say.
_REWRITES = tuple(
    (re.compile(pattern, re.IGNORECASE), plain)
    for pattern, plain in (
        (r"\b(?:forward|backward|first|second|single|compiler|graph)[ -]pass(?:es)?\b|\b(?:low|high)-pass", ""),
        (rf"(?:{_NOT} )?{_PASS} {_OTHER_DEVICE}", ""),
        (rf"(?:{_NOT}|\bto be|\bwill be|\buntil|\bonce) (?:fixed|resolved)\b", ""),
        (rf"{_NOT} {_PASS}", "fail"),
        (rf"\bno longer {_WRONG}|\bused to {_WRONG}|\bworks? now|\bnow works?", "fixed"),
        (rf"{_NOT} {_WRONG}", "unclear"),
    )
)
_WORDS = {
    meaning: re.compile(pattern, re.IGNORECASE)
    for meaning, pattern in {
        "crash": r"crash|abort|seg(?:mentation )?fault|\bSIG(?:ABRT|SEGV|BUS|ILL|FPE|TRAP|KILL)\b|bus error",
        "timeout": r"\bhang|\bhung|time[sd]? ?out|freez",
        "fail": r"\bfail",
        "pass": r"\bpass(?:es|ed|ing)?\b|\b(?:works|fine|unaffected|not affected)\b",
        FIXED: r"\b(?:fixed|resolved)\b",
        UNCLEAR: r"\bunclear\b",
    }.items()
}
_OR = r"\w*(?:,| and| or| ?/| &) ?"
_EITHER = re.compile(rf"fail{_OR}(?:crash|abort|hang)|(?:crash|abort|hang){_OR}fail")
_MOST_CHARS = 600


def meaning_of(prose: str) -> str | None:
    """Return the outcome that some prose speaks of, or FIXED or UNCLEAR. None if it says nothing of that."""
    prose = prose[:_MOST_CHARS]
    for pattern, plain in _REWRITES:
        prose = pattern.sub(f" {plain} ", prose)
    said = {meaning for meaning, words in _WORDS.items() if words.search(prose)}
    if FIXED in said or said == {"pass"}:
        return FIXED
    # "Fails with an abort" is a crash, and "failures and crashes" are not all one.
    if len(said) > 1 and not _EITHER.search(prose.lower()) and "pass" not in said:
        said.discard("fail")
    return UNCLEAR if len(said) > 1 else next(iter(said), None)


# Words that carry a list on, and say nothing of their own.
_CARRIES_ON = re.compile(
    r"(?:[\W\d_]|\b(?:one|two|few|some|more|others?|also|and|too|the|a|these|those|following|full|list|of|tests?|ids"
    r"|details|examples?|affected|known|on|mps|\w+/[\w/.]*)\b)*",
    re.IGNORECASE,
)
_UNDERLINE = re.compile(r"[-=]{3,}")


class Headings:
    """Follows the lines that introduce lists, to tell what an id that stands alone means."""

    def __init__(self) -> None:
        # A list with nothing above it is one of crashes.
        self.meaning = "crash"
        # Whether the text has said so.
        self.is_explicit = False
        # The number of "#" in the heading that said it; 0 if it was another line.
        self._level = 0

    def read(self, line: str, below: str) -> None:
        said, level = meaning_of(line), len(line) - len(line.lstrip("#"))
        is_bold = line.startswith("**") and line.endswith("**")
        if not (level or is_bold or line.rstrip("*_").endswith(":") or _UNDERLINE.fullmatch(below)):
            # Other prose may speak of anything, so it can only cast doubt.
            self.meaning = UNCLEAR if said == FIXED and not self.is_explicit else self.meaning
        elif said:
            self.meaning, self.is_explicit, self._level = said, True, level
        elif self.meaning == FIXED or not (0 < self._level < level or _CARRIES_ON.fullmatch(line[:_MOST_CHARS])):
            self.meaning = UNCLEAR
