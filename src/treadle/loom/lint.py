"""Rules about names. They look only at spelling, so a file need not parse."""

from __future__ import annotations

import re
from typing import NamedTuple

from treadle.support.source import Source, Span

_UNITS = "zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
_NUMBER = (
    rf"(?:(?:thir|four|fif|six|seven|eigh|nine)teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty"
    rf"|{_UNITS}|hundred|thousand|(?:m|b|tr)illion)"
)
_SPELLED = re.compile(
    rf"(?:neg|negative|minus|positive|plus)?{_NUMBER}(?:(?:and)?{_NUMBER})*(?:e?s)?"
)
# Parts of a name that tell a type or a unit, and so nothing of what the constant is for.
_AFFIX = re.compile(
    r"[a-z]|all|index|offset|(?:scalar|vector|bit|byte|word|element|value|lane|row|column)s?"
    r"|(?:i|si|ui|f|bf|fp)[0-9]+(?:v|x[0-9]+)?"
)
# Comments and strings match too, so that nothing inside them is taken for a name.
_PIECE = re.compile(
    r'//.*|"(?:[^"\\\n]|\\.)*+"'
    r"|(?P<constant>%\w++)(?=(?:\s|//.*+)*+=(?:\s|//.*+)*+[\w.]*constant[if]?\b)"
    r"|(?P<name>[%@^#]?[\w$][\w$.-]*+)"
)
# In a .loom-test file, the output that a case expects runs up to the next case.
_EXPECTED = r"(?ms)^[ \t]*// ----[ \t]*$.*?(?=^[ \t]*// ====|\Z)"


class Finding(NamedTuple):
    rule: str
    message: str
    span: Span

    def __str__(self) -> str:
        return f"{self.span}: error: {self.message} [{self.rule}]"


def lint(source: Source) -> list[Finding]:
    """The findings of a file, in source order."""
    text = source.text
    if source.path.endswith(".loom-test"):
        text = re.sub(_EXPECTED, lambda match: " " * len(match[0]), text)
    findings = []
    for match in _PIECE.finditer(text):
        name = match[0]
        if match.lastgroup == "constant" and _spells_a_number(name[1:]):
            rule, fault = "constant-name", "spells a number in words"
            fix = "say what it is for, or use digits, as in %c16"
        elif match.lastgroup == "name" and "$" in name:
            rule, fault, fix = "generated-name", "has a '$', like a made-up name", "rename it"
        else:
            continue
        findings.append(Finding(rule, f"{name} {fault}; {fix}", Span(source, *match.span())))
    return findings


def _spells_a_number(name: str) -> bool:
    parts = re.findall("[^_]+", name.lower())
    core = [at for at, part in enumerate(parts) if not _AFFIX.fullmatch(part)]
    word = "".join(parts[core[0] : core[-1] + 1]) if core else ""
    return bool(_SPELLED.fullmatch(re.sub("ties$", "ty", word)))
