from .otel import instrument as instrument
from .page import html_page as html_page
from .reports import Report as Report, Totals as Totals, report as report
from .server import Viewer as Viewer
from .trace_files import trace_lines as trace_lines, trace_to as trace_to
