"""What the tests drive cupj with. It needs only pytest and the standard library."""
