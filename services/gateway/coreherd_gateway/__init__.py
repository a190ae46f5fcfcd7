"""The gateway: learns who is asking, checks what they ask, and explains decisions."""
