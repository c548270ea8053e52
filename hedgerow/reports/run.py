"""A run's report."""

from pathlib import Path

import plotly.graph_objects as go
from jinja2 import Environment

from hedgerow.files import write_atomically
from hedgerow.record import read_run
from hedgerow.record.reading import REPORT

PAGE = """<!doctype html><meta charset="utf-8"><title>{{ title }}</title><h1>{{ title }}</h1>
<table>
{% for name, count in rejections.items() %}<tr><td>{{ name }}<td>rejected {{ count }} times{% endfor %}
</table>
{{ chart | safe }}"""


def write_report(path: Path) -> Path:
    run = read_run(path)
    scored = [line for line in run.rounds if "accuracy" in line]
    chart = go.Figure(
        go.Scatter(x=[line["round"] for line in scored], y=[line["accuracy"] for line in scored])
    )
    page = Environment(autoescape=True).from_string(PAGE)
    title, rejections = run.scenario["title"] or path.name, run.summary["rejections"]
    html = page.render(title=title, rejections=rejections, chart=chart.to_html(full_html=False))
    write_atomically(path / REPORT, html.encode())
    return path / REPORT
