"""The ontology site, which is served under /ontology or written as static files."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from kgfarm.utils.atomic_io import write_atomically
from kgfarm.web import content_negotiation
from kgfarm.web.content_negotiation import HTML, JSON_LD, N_TRIPLES, NEGOTIATION_HEADERS, RDF_XML, TURTLE
from kgfarm.web.limits import HttpError
from kgfarm.web.ontology_document import load_ontology
from kgfarm.web.render import STATIC_DIRECTORY, TEMPLATES
from kgfarm.web.urls import ONTOLOGY_NAMESPACES
from kglids_ingest.errors import InputError, KGFarmError

_FILE_NAMES = {
    TURTLE: "ontology.ttl",
    RDF_XML: "ontology.rdf",
    JSON_LD: "ontology.jsonld",
    N_TRIPLES: "ontology.nt",
    HTML: "index.html",
}
_MEDIA_TYPES = {file_name: media_type for media_type, file_name in _FILE_NAMES.items()}


def _render_document(media_type: str, **variables: object) -> bytes:
    if media_type != HTML:
        return load_ontology().serialize_rdf(media_type)
    variables |= {"ontology": load_ontology(), "file_names": _FILE_NAMES, "namespaces": ONTOLOGY_NAMESPACES}
    return TEMPLATES.get_template("ontology.html").render(variables).encode()


def _serve_ontology(request: Request) -> Response:
    name = request.path_params.get("name", "")
    if name in _MEDIA_TYPES:
        media_type = _MEDIA_TYPES[name]
    elif name in ("", load_ontology().version):
        # OWL tools that send no Accept header expect RDF/XML, the only syntax that all of them must support.
        media_type = content_negotiation.negotiate_media_type(request.headers.get("accept", RDF_XML), *_FILE_NAMES)
    elif term := load_ontology().terms.get(name if ":" in name else f"farm:{name}"):
        return RedirectResponse(f"/ontology#{term.name}", 303)
    else:
        raise HttpError(f"The ontology has no term or file {name!r}. /ontology lists them.", 404)
    content = _render_document(media_type, base_path="/ontology/", canonical_url=None, section="Ontology")
    return Response(content, headers=NEGOTIATION_HEADERS, media_type=media_type)


ROUTES = [Route("/ontology", _serve_ontology), Route("/ontology/{name:path}", _serve_ontology)]


def write_site(output_directory: Path, base_url: str | None = None) -> None:
    """Write the site to `output_directory` and to a subdirectory named for its version. Keep any other files."""
    if base_url is not None:
        if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~%+@/-]*)?", base_url, re.ASCII):
            raise InputError(f"--base-url must be a URL such as https://example.org/ontology/, got {base_url!r}.")
        base_url = f"{base_url.rstrip('/')}/"
    index_path = output_directory / _FILE_NAMES[HTML]
    try:
        if index_path.exists() and b'<meta name="generator" content="KGFarm">' not in index_path.read_bytes():
            raise InputError(f"{index_path} belongs to another site. Specify a new directory.")
        for subdirectory in ("", f"{load_ontology().version}/"):
            for file_name, content in _render_site_files(base_url and base_url + subdirectory).items():
                write_atomically(output_directory / subdirectory / file_name, content, durable=False)
    except OSError as error:
        raise KGFarmError(f"Cannot write {output_directory} ({error.strerror}). Specify another directory.") from error


def _render_site_files(url: str | None) -> dict[str, bytes]:
    variables = {"base_path": "", "static_url": "", "canonical_url": url}
    files = {name: _render_document(media_type, **variables) for name, media_type in _MEDIA_TYPES.items()}
    files |= {name: (STATIC_DIRECTORY / name).read_bytes() for name in ("style.css", "icon.svg")}
    if url:
        rules = TEMPLATES.get_template("htaccess.txt").render(base_path=urlsplit(url).path, file_names=_FILE_NAMES)
        files[".htaccess"] = rules.encode()
    return files
