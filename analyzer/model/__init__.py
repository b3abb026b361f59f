"""What every parser produces and every analysis consumes."""
