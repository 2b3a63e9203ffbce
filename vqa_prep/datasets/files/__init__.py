"""Turn each kind of file into records: CSV, JSON, workbooks and lines of text."""
