# An administrator of the broker. With "read" in its place, a token may list, audit and see the status.
acl = "write"
