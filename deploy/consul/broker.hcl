# The broker's own token, in each cluster. It needs no rights on any service or node.
# Whoever holds acl:write can make any token: guard it as you would a management token.
acl = "write"
