"""One function for each administrative act, with its checks and its audit record.

The CLI and the console parse a request, call one of these with an `AdminContext`, and show the result. A running
gateway picks the change up from the database.

- An act that grants something is recorded first, and does not happen if the audit cannot be written.
- An act that takes something away happens first, and its record is queued, so a failing audit cannot hold it up.
- The caller decides who may act. A refusal here is a `UserError` about the act itself, and nothing here prints.
"""
