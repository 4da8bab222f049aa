"""Views of the store: tables, figures, the report and MLflow."""
