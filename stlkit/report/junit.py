"""Renders verdicts as JUnit XML: a test suite for each log, and a test case for each requirement."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from xml.etree import ElementTree as xml

from stlkit.report.text import escape_control_characters
from stlkit.results.base import Result
from stlkit.results.checks import CheckResult
from stlkit.results.falsification import FalsificationResult
from stlkit.results.provenance import Provenance
from stlkit.results.report import MissingVerdicts
from stlkit.results.verdicts import Outcome

_MAX_EPISODES = 100
_INVALID_XML_CHARACTERS = re.compile("[\ufffe\uffff]")
_COUNTED_TAGS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render_junit(results: Iterable[Result]) -> str:
    """Render `results` as XML.

    A vacuous pass is `skipped`. An inconclusive verdict is an `error`, because CI servers treat `skipped` as success.
    """
    root = xml.Element("testsuites", name="stlkit")
    for result in results:
        if isinstance(result, MissingVerdicts):
            _add_error_suite(root, "stlkit", "(command)", result.status, result.message)
        if isinstance(result, FalsificationResult):
            _add_falsification_suite(root, result)
        if not isinstance(result, CheckResult):
            continue
        suites: dict[str, xml.Element] = {}
        formulas = {name: str(formula) for name, formula in result.formulas.items()}
        for outcome in result:
            if outcome.log not in suites:
                suites[outcome.log] = _add_element(root, "testsuite", name=outcome.log)
                _add_properties(suites[outcome.log], _get_suite_properties(result.provenance, outcome.log))
            name = outcome.requirement
            _add_case(suites[outcome.log], outcome, formulas[name], result.descriptions.get(name, ""))
        for unchecked in result.unchecked:
            _add_error_suite(root, unchecked.log, "(reading)", "unreadable", unchecked.error)
    for element in [root, *root]:
        counts = Counter(descendant.tag for descendant in element.iter())
        element.attrib.update({attribute: str(counts[tag]) for attribute, tag in _COUNTED_TAGS.items()})
    xml.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{xml.tostring(root, encoding="unicode")}\n'


def _add_falsification_suite(root: xml.Element, result: FalsificationResult) -> None:
    suite = _add_element(root, "testsuite", name="falsification")
    for name, finding in result.findings.items():
        outcome, check = finding.outcome._replace(verdict=finding.verdict), finding.check
        _add_case(suite, outcome, str(check.formulas[name]), check.descriptions.get(name, ""))
    if result.stop_reason == "interrupted":
        _add_error_suite(root, "stlkit", "(command)", "inconclusive", "The search was interrupted.")


def _get_suite_properties(provenance: Provenance, log_name: str) -> dict[str, str | None]:
    logs, reference = provenance.log_digests, provenance.reference_file
    return {
        "stlkit.version": provenance.version,
        "stlkit.options": provenance.format_options(),
        **{f"spec.sha256:{name}": digest for name, digest in provenance.spec_digests.items()},
        "log.sha256": logs.get(log_name) or logs.get(log_name.rpartition("#")[0]),  # A trace is `FILE#ID`.
        "reference.sha256": logs[reference.name] if reference else None,
    }


def _add_properties(parent: xml.Element, properties: Mapping[str, str | None]) -> None:
    if present := {name: value for name, value in properties.items() if value}:
        element = _add_element(parent, "properties")
        for name, value in present.items():
            _add_element(element, "property", name=name, value=value)


def _add_error_suite(root: xml.Element, log_name: str, case_name: str, error_type: str, error: str) -> None:
    case = _add_empty_case(_add_element(root, "testsuite", name=log_name), case_name)
    _add_element(case, "error", error, type=error_type, message=error.partition("\n")[0])


def _add_empty_case(suite: xml.Element, name: str) -> xml.Element:
    # Jenkins shows only the part of a class name after its last dot.
    return _add_element(suite, "testcase", classname=suite.attrib["name"].replace(".", "_"), name=name)


def _add_case(suite: xml.Element, outcome: Outcome, formula: str, description: str) -> None:
    case = _add_empty_case(suite, outcome.requirement)
    _add_properties(case, {"description": description})
    if outcome.vacuous:
        _add_element(case, "skipped", message=" ".join(["Passed vacuously.", *outcome.notes]))
    elif outcome.verdict != "pass":
        format_time, lines = outcome.clock.format_time, [*filter(None, [description]), formula, outcome.explanation]
        for start, end, worst in outcome.episodes[:_MAX_EPISODES]:
            lines.append(f"{format_time(start)} to {format_time(end)}: {worst:.6g}")
        if len(outcome.episodes) > _MAX_EPISODES:
            lines.append(f"{len(outcome.episodes):,} episodes in total")
        tag = "failure" if outcome.verdict == "fail" else "error"
        _add_element(case, tag, "\n".join(lines), type=outcome.verdict, message=outcome.explanation)
    if output := [*filter(None, [description]), *outcome.notes]:  # Most CI servers do not show a case's properties.
        _add_element(case, "system-out", "\n".join(output))


def _add_element(parent: xml.Element, tag: str, text: str = "", **attributes: str) -> xml.Element:
    element = xml.SubElement(parent, tag, {name: _sanitize_text(value) for name, value in attributes.items()})
    element.text = _sanitize_text(text) or None
    return element


def _sanitize_text(text: str) -> str:
    return _INVALID_XML_CHARACTERS.sub("\ufffd", escape_control_characters(text))
