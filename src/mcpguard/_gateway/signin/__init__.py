"""Sign-in to a server that wants OAuth: `tokens` keeps the tokens, and `oauth` gets them."""
