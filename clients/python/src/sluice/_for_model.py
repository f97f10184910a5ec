"""A result in words for a model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .messages import Result


def describe(result: Result, limit: int) -> str:
    # What Sluice says comes before anything that the program chose.
    lines = list(_verdict(result))
    tails = {"stdout": result.stdout_tail, "stderr": result.stderr_tail}
    for name, text in _outputs(result):
        if text:
            lines.append(f"[{name}]\n{_cut(text, tails.get(name, ''), limit).removesuffix(chr(10))}")
    return "\n".join(lines)


def _verdict(result: Result) -> Iterator[str]:
    yield f"status: {result.status}" + (f" (exit code {result.exit_code})" if result.exit_code > 0 else "")
    for reason in result.reasons + (result.hold.reasons if result.hold and result.status == "held" else []):
        yield f"reason: {reason.message}"
    if result.retry_after:
        yield f"retry after: {result.retry_after.total_seconds():g}s"
    for warning in result.warnings:
        yield f"warning: {warning.message}"
    if result.state_lost:
        yield "note: the session's variables are gone, and its files are still there"
    if result.redactions:
        classes = ", ".join(sorted({detection.class_ for detection in result.redactions}))
        yield f"note: sensitive values were masked or withheld on the way out ({classes}); the sandbox has the real ones"
    if result.stdout_tail or result.stderr_tail:
        yield "note: the output is too long, and only its start and its end are shown"
    for preview in result.previews:
        yield f"preview of port {preview.port}: {preview.url}"
    if result.repo and result.repo.diff_withheld:
        yield f"withheld from the diff: {result.repo.diff_withheld}"
    if result.repo and result.repo.pull_request_url:
        yield f"pull request: {result.repo.pull_request_url}"


def _outputs(result: Result) -> Iterator[tuple[str, str]]:
    yield "stdout", result.stdout
    yield "stderr", result.stderr
    if result.error and result.error.name not in result.stderr + result.stderr_tail:  # As a rule the traceback is on stderr too.
        yield "error", f"{result.error.name}: {result.error.message}"
    for display in result.displays:
        yield "value" if display.main else "display", display.data.get("text/plain") or ", ".join(display.data)
        yield "withheld", "\n".join(f"{form}: {why}" for form, why in display.withheld.items())
    yield "files", "\n".join(f"{file.path} ({file.withheld or f'{file.size} bytes'})" for file in result.artifacts)


def _cut(text: str, tail: str, limit: int) -> str:
    if not tail and len(text) <= limit:
        return text
    half, ending = limit // 2, tail or text
    start, end = text[:half], ending[max(len(ending) - half, 0) :]
    left_out = len(text) + len(tail) - len(start) - len(end)
    return f"{start}\n[... {'at least ' if tail else ''}{left_out} characters left out ...]\n{end}"
