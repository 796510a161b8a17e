"""What each section of the page says. Its template of the same name lays it out."""
