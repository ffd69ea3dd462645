"""From scored images to figures, tables and the HTML report."""
