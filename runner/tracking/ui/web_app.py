"""MLflow's web application, with `open_link.js` added to its page. It runs in MLflow's server."""

from pathlib import Path


def create_app() -> object:
    """Return the application for `mlflow server --app-name`."""
    # MLflow's command line also imports this module, and has no need for these slow imports.
    from flask import request
    from mlflow.server import app as flask_app
    from mlflow.server.fastapi_app import app

    script = Path(__file__).with_name("open_link.js").read_text(encoding="utf-8")
    page = Path(flask_app.static_folder or "", "index.html").read_text(encoding="utf-8")
    page = page.replace("<script", f"<script>{script}</script><script", 1)

    @flask_app.before_request
    def serve_page() -> str | None:
        return page if request.path == "/" else None

    return app
