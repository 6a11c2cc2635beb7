# The Chainsaw tests that are not run, by folder.

skipped: []

# Each reason is a row of docs/compatibility.md.
differences: []
