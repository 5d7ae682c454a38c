"""The protocol's operations and the policy around them, independent of any front end."""
