"""Shows records, such as proposals and steps, as pictures, text and HTML. It needs no kernel and decides nothing."""
