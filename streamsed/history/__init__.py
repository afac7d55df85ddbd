"""What was heard, kept with its audio and the user's marks; and the page that shows it."""
