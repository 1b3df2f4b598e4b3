"""Settings for the site that `make docs` builds."""

import aranya

project, version = "Aranya", aranya.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
templates_path = exclude_patterns = ["templates"]
html_theme, html_title = "furo", "Aranya"
html_show_copyright = html_show_sourcelink = False
myst_heading_anchors = 4
default_role = "literal"
autodoc_typehints = "none"
autosummary_ignore_module_all = False
napoleon_use_ivar, napoleon_use_rtype = True, False
