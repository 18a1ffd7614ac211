"""Plotly figures, as JSON. Colours are named as the stylesheet names them, and the browser fills them in."""
