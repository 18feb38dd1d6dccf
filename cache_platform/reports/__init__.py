"""The three exhaust reports: their inputs as tables, and the files that course admins open."""
