"""What operators use: words, commands, metrics, the page, scripts and packages."""
