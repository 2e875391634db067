"""Jobs and studies, from admission to what they leave behind."""
