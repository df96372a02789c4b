"""Sphinx's settings for the static site."""

project = html_title = "batchlab"
extensions = ["myst_parser"]
myst_heading_anchors = 3
smartquotes = False  # or an option's two hyphens become a dash

html_theme = "furo"
html_static_path = ["lessons.css"]
html_css_files = ["lessons.css"]
html_copy_source = html_show_copyright = html_use_index = False
