"""Issues, logs and lists. One reader takes them all, because people paste one into another."""

import os
import re
from itertools import pairwise
from pathlib import Path

from pytest_mps.importers.found import FoundTests, Mention, outcome_of
from pytest_mps.importers.nodeids import DECORATION, STATUS, find_ids, id_from_stack
from pytest_mps.importers.prose import FIXED, UNCLEAR, Headings, meaning_of
from pytest_mps.manifest.entries import PHASES, class_name
from pytest_mps.manifest.matching import file_id, function_id
from pytest_mps.model.plaintext import printable, without_colour

# GitHub's raw log, `gh run view --log` (job, step, time), and the bracketed times of other services.
_TIME_STAMP = re.compile(
    r"^(?:[^\t]*\t[^\t]*\t)?\ufeff?\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?Z?\]?\s?", re.IGNORECASE
)
_BANNER = re.compile(
    r"^=+ (?:test session starts|FAILURES|ERRORS|warnings summary|slowest .*|short test summary.*) =+$"
)
_LOG_END = re.compile(r"^(?:```|~~~)")
_FATAL = re.compile(r"Fatal Python error", re.IGNORECASE)
_PROGRESS = re.compile(r"^(\S+\.py)\s+[.sxXFE]*")
_STATUS_BEFORE = re.compile(rf"\b(?:SUB)?{STATUS}(?:[\[(].*[\])])?:?(?:\s+{DECORATION})*\s+[`*]*$", re.IGNORECASE)
_STATUS_AFTER = re.compile(rf"^[`*]*\s*(?:<- \S+\s+)?(?:{DECORATION}\s+)*{STATUS}\b", re.IGNORECASE)
_STATUS_ALONE = re.compile(rf"^{STATUS}\b(?!\s+\S+::)(?=\s*(?:$|\[|\())")
# Words and marks of other tools, or out of their place. They show that the line is no list of crashes.
_OTHER_STATUS = re.compile(
    r"\b(?:PASS(?:ED)?|OK|SKIP(?:PED)?|XFAIL(?:ED)?|XPASS(?:ED)?|RERUN|ERROR|(?i:skipped|deselected|xfailed|xpassed))\b"
    r"|\.\.\. ok\b|[\u2713\u2714\u2705]"
)
_LOG_MARK = re.compile(r"\[gw\d+\]|\[ *\d+%\]|^[>\s]*\d[\d.]*s\s+(?:setup|call|teardown)\s")
# kornia's lists: an exception type before the id, and in the later format a phase before that.
_COLUMNS = re.compile(r"(?:(setup|call|teardown)\s+)?([A-Za-z_][\w.]*)(\s+)", re.IGNORECASE)
_FILE_ITEM = re.compile(
    r"(?:(?:[-*+]|\d+[.)])\s+(?:\[.\]\s+)?)?[`*~]*((?:[\w.+@-]+/)*(?:test\w*|\w+_test)\.py)[`*~]*(?=$|[\s,]|:\s)"
)
_TEST_NAME = re.compile(
    r"(?<![\w./\\:-])(?:Test\w+(?:::|\.))*(?:test_\w+|Test[A-Z]\w*)(?:\[[^\]\n]{0,200}\])?(?![\w/]|\.py)"
)
_ITEM_START = re.compile(r"[>\s]*(?:(?:[-*+]|\d+[.)])\s+(?:\[.\]\s+)?)?[`*~]*")
_PART_OF_FILE = re.compile(r"\d ?(?:of|/) ?\d|\b(?:some|few|several|most|only|except|partly)\b", re.IGNORECASE)
_LIST_ITEM = re.compile(r"[>\s]*(?:[-*+]|\d+[.)])\s")
_WORD = re.compile(r"[^\W\d_]{2,}")
_WARNING = re.compile(r"\S+:\d+: \w*Warning: ")
# The end of an id that a terminal has wrapped.
_REST_OF_ID = re.compile(r"(?!test)\w+\[[^\]\s]*\](?: |$)")
# People write these for several ids at once.
_PATTERN = re.compile(r"\{[^{}]*,|\.\.\.|…|\*")
_TICKED = re.compile(r"^[\s>]*(?:[-*+]|\d+[.)])\s+\[x\]", re.IGNORECASE)
_STRIKE = re.compile(r"~~|</?(?:del|s)>|<!--|-->", re.IGNORECASE)
_COMMAND = re.compile(r"(?:^|[\s`$])(?:pytest|py\.test)\s")
_OPERATOR = re.compile(r"\baten::[\w.]+")
_STACK_LINES = 400
# How much of a line, on each side of an id, can speak of it.
_BEFORE_CHARS, _AFTER_CHARS = 300, 4000


def read_text(text: str, root: Path, found_tests: FoundTests, bare_outcome: str | None = None) -> None:
    """Add the tests that an issue, log or list names.

    `bare_outcome` is for an id that nothing near it explains; by default the prose above it decides.
    """
    indented = [_TIME_STAMP.sub("", line).rstrip() for line in without_colour(text).split("\n")]
    indented = [line for line in indented if line]
    lines = [line.strip() for line in indented]
    reader = _Reader(root, found_tests, bare_outcome)
    for number, line in enumerate(lines):
        reader.read(indented[number], indented[number + 1 : number + 3])
        if _FATAL.search(line):
            reader.died(line, lines[number + 1 : number + _STACK_LINES])
    reader.finish()


def _is_file_heading(line: str, following: list[str]) -> bool:
    """Return whether `line` names a test file and may mean only some of its tests. Only in a plain list it does not."""
    if not (file := _FILE_ITEM.match(line.strip(), 0, _AFTER_CHARS)):
        return False
    rest = line.strip()[file.end() :][:_AFTER_CHARS]
    if rest.rstrip("*_`").endswith(":") or _TEST_NAME.search(rest) or _PART_OF_FILE.search(rest):
        return True
    below = next((other for other in following if not _LOG_END.match(other.strip())), "")[:_AFTER_CHARS]
    is_nested = len(below) - len(below.lstrip()) > len(line) - len(line.lstrip())
    is_next_item = not below or below.startswith("#") or ".py" in below
    return is_nested or f"{file[1]}::" in below or not is_next_item


def _nodeid(text: str) -> str:
    path, separator, name = text.partition("::")
    return path.replace("\\", "/").removeprefix("./") + separator + name


def _item_start(line: str) -> str:
    return start[0] if (start := _ITEM_START.match(line, 0, _BEFORE_CHARS)) else ""


def _message(after_id: str) -> str:
    return re.sub(r"^[`'*\s]*[-:]?\s*", "", after_id)


class _Reader:
    def __init__(self, root: Path, found_tests: FoundTests, bare_outcome: str | None) -> None:
        self._root = root
        self._found_tests = found_tests
        self._forced = bare_outcome
        self._headings = Headings()
        self._in_log = False
        self._in_summary = False
        self._progress_file = ""
        # The last id that had no status, and what has been printed since: a log's test that is still running.
        self._open = ""
        self._since: list[str] = []
        self._from_stacks: list[Mention] = []
        self._comments: list[str] = []
        # The ids that stood alone on the last lines, as they do above a warning.
        self._bare_ids: list[str] = []

    def read(self, indented: str, following: list[str]) -> None:
        """Read one line. The lines that follow it may show that it is a heading, or that its id is cut short."""
        line, below = indented.strip(), "".join(following[:1]).strip()
        if len(line) < 1000 and _BANNER.match(line):
            self.settle()
            self._in_log, self._in_summary = True, "test session starts" not in line
        elif _LOG_END.match(line):
            self._in_log = self._in_summary = False
        if not self._in_log:
            line = re.sub(r"\\([_\[\]*])", r"\1", line)  # Markdown's escapes.
        spans = list(find_ids(line, self._in_log))
        if not spans:
            self._read_other(line, _is_file_heading(indented, following), below)
            return
        self.settle()
        start, end = spans[0]
        self._bare_ids = [*self._bare_ids, _nodeid(line)] if (start, end) == (0, len(line)) else []
        is_wrapped = end == len(line) and not line.endswith("]") and _REST_OF_ID.match(below)
        if is_wrapped or line.startswith(("...", "…", "["), end):
            self._found_tests.skip(line[start : end + _BEFORE_CHARS], "cut short, or may stand for several ids")
        elif self._read_tools_line(
            _nodeid(line[start:end]), line[:start][-_BEFORE_CHARS:], line[end : end + _AFTER_CHARS]
        ):
            self._read_after_tool(line, spans)
        else:
            self._read_prose(line, spans)
            if line.endswith(":") and meaning_of(line[spans[-1][1] :]):
                self._headings.read(line[spans[-1][1] :], below)

    def _read_tools_line(self, nodeid: str, before: str, after: str) -> bool:
        """Read a line that a tool has written about the id. Return False if it is prose."""
        message = _message(after)
        status = _STATUS_BEFORE.search(before) or _STATUS_AFTER.match(after)
        column = _COLUMNS.fullmatch(before)
        if _TICKED.search(before) or _STRIKE.search(before):
            return False
        if "crashed while running" in before:
            self._found_tests.add(Mention(nodeid, "crash", True))
        elif status and status[1].isupper() and self._is_unsure_path(nodeid):
            self._found_tests.skip(nodeid, "unclear where the id starts")
        elif status and status[1].isupper():
            self._with_status(nodeid, status[1], message)
        elif column and not status and ("\t" in column[3] or column[2].endswith(("Error", "Exception"))):
            self._with_columns(nodeid, (column[1] or "").lower(), class_name(column[2]))
        elif self._in_summary and message.startswith(("crash in ", "crash on ", "timeout in ", "timeout on ")):
            self._with_status(nodeid, "FAILED", message)  # Our own closing section.
        elif self._in_log or _FATAL.search(after) or _LOG_MARK.search(before + after[:_BEFORE_CHARS]):
            if not self._in_summary or _FATAL.search(after):
                self._open, self._since = nodeid, [message]
            else:
                self._found_tests.skip(nodeid, "no outcome in the log")
        else:
            return False
        return True

    def _is_unsure_path(self, nodeid: str) -> bool:
        """Return whether the first word of a path may be something else, since the checkout has no such file."""
        path = file_id(nodeid)
        return len(path.partition("/")[0].split()) > 1 and not os.path.isfile(self._root / path)

    def _read_after_tool(self, line: str, spans: list[tuple[int, int]]) -> None:
        """Read a line's later ids. They are part of the first one's message, unless a log has lost its line breaks."""
        status_leads = _STATUS_BEFORE.search(line[: spans[0][0]][-_BEFORE_CHARS:])
        for (_, previous), (start, end) in pairwise(spans):
            before, after = line[previous:start][-_BEFORE_CHARS:], line[end : end + _BEFORE_CHARS]
            status = _STATUS_BEFORE.search(before) if status_leads else _STATUS_AFTER.match(after)
            if status and status[1].isupper():
                self._with_status(_nodeid(line[start:end]), status[1], _message(after))
            else:
                self._found_tests.skip(_nodeid(line[start:end]), "only named in another test's message")

    def _read_prose(self, line: str, spans: list[tuple[int, int]]) -> None:
        """Read ids in prose. Words before the first speak for all; those between two could belong to either."""
        lead, last_words = line[: spans[0][0]], line[spans[-1][1] :][:_AFTER_CHARS]
        gaps = [line[end:start] for (_, end), (start, _) in pairwise(spans)]
        ticked, command = _TICKED.search(lead), _COMMAND.search(lead)
        said = meaning_of(f"{lead[-_BEFORE_CHARS:]} {last_words}")
        if any(meaning_of(gap) not in (None, said) for gap in gaps if len(gap) > 3):
            said = UNCLEAR
        around = f"{lead[-_BEFORE_CHARS:]} {last_words[:_BEFORE_CHARS]}"
        # A sentence or a table may name a test for any reason. Only a list is known to be about its heading.
        is_item = _LIST_ITEM.match(lead) and self._headings.is_explicit
        if said is None and (_OTHER_STATUS.search(around) or (len(_WORD.findall(around)) > 1 and not is_item)):
            said = UNCLEAR
        struck = False
        for (start, end), before, after in zip(spans, [lead, *gaps], [*gaps, last_words], strict=True):
            struck ^= len(_STRIKE.findall(before)) % 2 == 1
            nodeid = _nodeid(line[start:end])
            if ticked or struck:
                self._found_tests.skip(nodeid, "ticked off or struck out")
            elif command or _COMMAND.search(before):
                self._found_tests.skip(nodeid, "part of a command")
            elif _PATTERN.search(nodeid.partition("[")[2]) or after.startswith(("{", "...", "…", "[")):
                self._found_tests.skip(nodeid, "may stand for several ids; write each one out")
            else:
                self._from_prose(nodeid, _message(after[:_AFTER_CHARS]), said)

    def _from_prose(self, nodeid: str, message: str, said: str | None) -> None:
        typed = outcome_of(message)
        outcome = (
            typed if typed != "fail" else FIXED if said == FIXED else self._forced or said or self._headings.meaning
        )
        if outcome == FIXED or (said is None and self._headings.meaning == FIXED and not self._forced):
            self._found_tests.skip(nodeid, "said to pass")
        elif outcome == UNCLEAR:
            self._found_tests.skip(nodeid, "the text can be read in two ways; say which with --as")
        else:
            self._found_tests.add(Mention(nodeid, outcome, nodeid.endswith(("]", ">")), message, from_prose=True))

    def _with_columns(self, nodeid: str, phase: str, exception: str) -> None:
        comments, self._comments = tuple(self._comments), []
        outcome = f"fail:{exception}" if exception.isidentifier() else "fail"
        self._found_tests.add(Mention(nodeid, outcome, True, phase=phase if phase in PHASES else "", comments=comments))

    def _with_status(self, nodeid: str, status: str, message: str) -> None:
        if status in ("FAILED", "ERROR"):
            self._found_tests.add(Mention(nodeid, outcome_of(message), True, message))
        else:
            self._found_tests.note_pass(nodeid)

    def _read_other(self, line: str, is_file_heading: bool, below: str) -> None:
        bare_ids, self._bare_ids = self._bare_ids, []
        for nodeid in bare_ids if _WARNING.match(line, 0, _AFTER_CHARS) else ():
            self._found_tests.retract(nodeid, "named above a warning")
        if line.startswith("#"):
            self._comments.append(printable(line[:_AFTER_CHARS]).strip())
        else:
            self._comments.clear()
        file = None if self._in_log else _FILE_ITEM.match(line, 0, _AFTER_CHARS)
        if self._open and (status := _STATUS_ALONE.match(line)):
            self._with_status(self._open, status[1], "")
            self._open = ""
        elif file and is_file_heading:
            self._found_tests.skip(file[1], "headings above the names of tests")
            self._skip_names(line[file.end() :])
            if meaning_of(line):
                self._headings.read(line, below)
        elif file and (file.start(1) or file.end() == len(line)):
            self._read_prose(line, [file.span(1)])
        elif progress := _PROGRESS.match(line):
            self._progress_file, self._since = progress[1], [line[progress.end() :]]
        elif line.startswith("ERROR ") and line.split()[1].endswith(".py"):
            self._found_tests.skip(line.split()[1], "errors in collection")
        elif self._in_log:
            self._since = [*self._since[-20:], line[:_AFTER_CHARS]]
        elif operators := _OPERATOR.findall(line):
            for operator in operators:
                self._found_tests.skip(operator, "operators, not tests")
        elif _TEST_NAME.match(line, len(_item_start(line))):
            self._skip_names(line)
        else:
            self._headings.read(line, below)

    def _skip_names(self, line: str) -> None:
        for name in _TEST_NAME.findall(line, 0, _AFTER_CHARS):
            self._found_tests.skip(name, "names without a file; write each as path::name")

    def died(self, line: str, stack: list[str]) -> None:
        message = "\n".join([*self._since, line])[-4000:]
        if self._open:
            self._found_tests.add(Mention(self._open, "crash", True, message))
        elif nodeid := id_from_stack(stack, self._progress_file, self._root):
            self._from_stacks.append(Mention(nodeid, "crash", nodeid.endswith(">"), message))
        elif "::" not in line:
            self._found_tests.skip(line[:120], "crashes that name no test (run pytest with -v)")
        self._open, self._since = "", []

    def settle(self) -> None:
        if self._open:
            self._found_tests.skip(self._open, "no outcome in the log")
        self._open = ""

    def finish(self) -> None:
        """Add the crashes known only from a stack.

        Each covers its whole function, unless the log named the test too.
        """
        self.settle()
        named = {function_id(nodeid) for nodeid, seen in self._found_tests.mentions.items() if seen.outcome == "crash"}
        for mention in self._from_stacks:
            if mention.nodeid not in named:
                self._found_tests.add(mention)
