"""What the tasks that answer questions share: reading their data, records, thresholds and scores."""
