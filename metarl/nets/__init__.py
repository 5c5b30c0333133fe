"""Networks as functions of (params, inputs), and the distributions they output."""
