"""HTTP/1.1 towards servers, on llhttp's parser.

A general client costs more for each call than all the rest of the gateway, and cannot say whether
a failed request was written. This one never retries, keeps no cookies and follows no redirect.

HTTP/1.1 on llhttp, with bounds on what a slow, silent or greedy peer can hold.
"""
