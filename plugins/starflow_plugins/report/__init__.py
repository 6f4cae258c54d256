"""report.html: one page about a run, without scripts, that works offline."""
