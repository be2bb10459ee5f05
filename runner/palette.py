"""The colour of a series, which is the same in the report and in MLflow."""

COLOURS = (
    *("#2563eb", "#ea7a12", "#16945a", "#9045d6", "#0e9bb5"),
    *("#d6408f", "#8a6238", "#94a010", "#1e3a6e", "#6b7280"),
)


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]
