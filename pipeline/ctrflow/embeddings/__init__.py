"""Where the tables' rows live, and how they are updated."""
