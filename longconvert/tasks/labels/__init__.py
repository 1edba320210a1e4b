"""What classifiers and taggers share: a head with named labels."""
