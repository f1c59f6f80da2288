"""Rendering of tables and documents as markdown, LaTeX, HTML and CSV."""
