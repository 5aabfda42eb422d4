"""SCIM 2.0, by which the company's directory keeps its users and groups here."""
