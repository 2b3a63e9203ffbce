"""`prepare` for any list of stages: its request, its plan and its finish. No Beam here."""
