"""Plotly figures, as JSON. A colour may be a CSS variable's name, which the browser resolves."""
