"""NumTabData2Vec, the table encoder."""
