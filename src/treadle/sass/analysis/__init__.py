"""Questions about a settled function. None changes it. Each module has a `report` for people."""
