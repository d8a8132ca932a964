"""What a run stores: its folder, its record, its answers, its card, and the Hub. Nothing here loads torch."""
