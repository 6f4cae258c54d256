"""RDF: files, stores and SPARQL endpoints in; predictions out."""
