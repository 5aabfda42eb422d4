"""What each principal has read. It is stored before the text is delivered."""
