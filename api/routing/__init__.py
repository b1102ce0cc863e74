"""The router: it names a seller and the terms to sign, and never touches the payment."""
