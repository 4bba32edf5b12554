"""The HTTP server: a SPARQL endpoint, the explorer's pages and the ontology site."""
