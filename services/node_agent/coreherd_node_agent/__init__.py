"""What runs on each host: the agent, the shepherd and its keepers."""
