"""Plotly figures, as JSON. Colours are given as CSS variable names, which the browser resolves."""
