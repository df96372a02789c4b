"""A Sphinx extension: each picture gets its stored alt text, and a link to itself at full size."""

import nbformat
from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util import logging

logger = logging.getLogger(__name__)


def describe_pictures(app: Sphinx, doctree: nodes.document) -> None:
    """MyST-NB takes one alt text for a whole cell, and ours belong to each output."""
    source = app.env.doc2path(app.env.docname)
    if source.suffix != ".ipynb":
        return
    cells = nbformat.read(source, as_version=4).cells
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    stored = [output for output in outputs if "image/png" in output.get("data", {})]
    shown = [i for i in doctree.findall(nodes.image) if i.parent.get("mime_type") == "image/png"]
    for image, output in zip(shown, stored, strict=True):
        if alt := output.metadata.get("image/png", {}).get("alt"):
            image["alt"] = alt
        else:
            logger.warning("A picture has no alt text. Draw it with batchlab.", location=image)


def link_pictures(app: Sphinx, doctree: nodes.document) -> None:
    for image in doctree.findall(nodes.image):
        image["scale"] = 100  # Sphinx links a picture that has a scale to its file


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", describe_pictures)
    app.connect("doctree-read", link_pictures)
