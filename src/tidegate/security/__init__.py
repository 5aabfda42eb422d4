"""The guards, the filters, taint, approvals, the text scans and the audit log."""
