"""The colours of the series in charts. The HTML report and MLflow use the same ones."""

COLOURS = (
    "#2563eb",
    "#ea7a12",
    "#16945a",
    "#9045d6",
    "#0e9bb5",
    "#d6408f",
    "#8a6238",
    "#94a010",
    "#1e3a6e",
    "#6b7280",
)


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]
