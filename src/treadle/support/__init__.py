"""What every layer needs: errors and their wording, source positions, files, ELF and timing."""
