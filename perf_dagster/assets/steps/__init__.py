"""What the assets do when they run. Imported then, so that loading definitions stays quick."""
