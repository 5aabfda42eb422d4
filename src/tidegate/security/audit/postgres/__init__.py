"""The audit on PostgreSQL, where replicas share one chain.

So that calls do not queue for the chain's lock, a writer commits each group of records to an inbox table, with a MAC.
Whichever replica gets the lock then moves the inbox onto the chain.
"""
