"""The images stage: find the pictures that a job needs, sign them, and list them in a table."""
