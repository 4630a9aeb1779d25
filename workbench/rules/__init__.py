"""What a pass is, the pattern language, and the one matcher."""
