"""What the page works out from the rows: rankings, thinned curves, who held which slot, what matters."""
