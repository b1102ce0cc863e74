"""Published answers, read from one view. The API, the command line and the audit share them."""
