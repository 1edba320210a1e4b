"""What `import longconvert` adds to the models, beyond the code that a checkpoint carries."""
