"""What every layer needs: errors, source positions, file writes and timing."""
