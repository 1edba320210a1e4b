"""Teaching a converted encoder, without labels, to read a long text as its source reads that in chunks."""
