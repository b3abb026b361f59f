"""How figures and names are shown, whatever the output format."""
