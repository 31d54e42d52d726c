"""Pictures and charts, with pillow and SVG alone."""
