"""Sphinx configuration."""

import re

import skunlearn

project = "skunlearn"
author = "the skunlearn developers"
copyright = f"2026, {author}"
release = skunlearn.__version__

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"
numpydoc_show_class_members = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "filename_pattern": r"[/\\](plot_|quickstart|erasure_job)",
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "write_computation_times": False,
}

html_theme = "pydata_sphinx_theme"
html_title = "skunlearn"
html_show_sourcelink = False
html_sidebars = {page: [] for page in ("performance", "architecture", "contributing")}
html_theme_options = {"header_links_before_dropdown": 6}


def _tidy_docstring(app, what, name, obj, options, lines):
    """Mend two habits of scikit-learn's docstrings that assume its own site."""
    for number, line in enumerate(lines):
        line = re.sub(r":ref:`(.*?) <.*?>`", r"\1", line)
        lines[number] = line.replace("(n_features_in_,", r"(n_features_in\_,")


def setup(app):
    app.connect("autodoc-process-docstring", _tidy_docstring, priority=900)
