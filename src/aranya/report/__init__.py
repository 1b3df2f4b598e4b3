"""One self-contained HTML page about a fitted model. Needs matplotlib and jinja2."""

from aranya.report.page import Report
from aranya.report.sections import report

__all__ = ["Report", "report"]
