"""The record of every call, refusal and administrative act, in a chain that shows any change."""
