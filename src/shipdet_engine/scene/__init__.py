"""Files, products and arrays as located pixels."""
