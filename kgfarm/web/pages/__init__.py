"""The explorer's pages, with one module per resource type."""

# Importing a module registers its pages in `ROUTES`.
from kgfarm.web.pages import embedding_plot, entities, models, overview, pipelines, query, tables  # noqa: F401
from kgfarm.web.pages.request_context import ROUTES

__all__ = ["ROUTES"]
