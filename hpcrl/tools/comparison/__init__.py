"""What `hpcrl report` is made of: results, their groups, their intervals and the page."""
