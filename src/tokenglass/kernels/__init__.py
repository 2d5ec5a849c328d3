"""Arrays in, arrays out. Shapes are checked here; the compiled code in `source` checks nothing."""
