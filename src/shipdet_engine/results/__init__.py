"""What a run gives its user: ships, tables, masks, chips, the report and the run record."""
